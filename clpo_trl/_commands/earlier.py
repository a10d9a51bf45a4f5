"""What a resumed run takes from its checkpoint, so that a new release or another machine does not change its course."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._runs import migrations
from clpo_trl._runs.checkpoints import last_checkpoint, read_manifest
from clpo_trl._runs.folder import settings_of


class Earlier(NamedTuple):
    defaults: dict[str, Any]
    """For the options that the user leaves unset."""
    screening: dict[str, Any] | None


def earlier_run(output_dir: str | None, request: Any, overwrite: bool | None) -> Earlier:
    named = Path(str(request))
    with suppress(InputError, OSError):  # `starting_point` says what is wrong with the folder
        checkpoint = named if named.is_dir() else output_dir and last_checkpoint(output_dir)
        if checkpoint and not overwrite and "dataset_name" in (before := settings_of(checkpoint)):
            return Earlier(migrations.former_defaults(before), read_manifest(checkpoint).get("screening", {}))
    return Earlier({}, None)
