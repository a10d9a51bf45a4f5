"""What a resumed run takes from its checkpoint, so that a new release or another machine does not change its course."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._runs.checkpoints import last_checkpoint, read_manifest
from clpo_trl._runs.folder import settings_of

_FORMER_DEFAULTS = {
    "rewrite_show_answer": True,
    "rewrite_new_numbers": True,
    "drop_benchmark_overlap": False,
    "drop_validation_copies": False,
    "disable_dropout": False,
}


class Earlier(NamedTuple):
    defaults: dict[str, Any]
    """For the options that the user leaves unset."""
    screening: dict[str, Any] | None


def earlier_run(output_dir: str | None, request: Any, overwrite: bool | None) -> Earlier:
    named = Path(str(request))
    with suppress(InputError, OSError):  # `starting_point` says what is wrong with the folder
        checkpoint = named if named.is_dir() else output_dir and last_checkpoint(output_dir)
        before = settings_of(checkpoint.parent, checkpoint) if checkpoint and not overwrite else {}
        if checkpoint and "dataset_name" in before:
            defaults = {key: old for key, old in _FORMER_DEFAULTS.items() if before.get(key, old) == old}
            defaults |= {} if "dataset_as_is" in before else {"dataset_as_is": False}
            return Earlier(defaults, read_manifest(checkpoint).get("screening", {}))
    return Earlier({}, None)
