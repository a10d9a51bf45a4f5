"""All that exists only to read what earlier releases stored. The first is commit 0a558ec, and the second 56e4088."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from clpo_trl._runs.reward_names import name_of, short_name

FORMER_VERDICTS = ("relations_changed",)
FORMER_SAMPLING = {"adapter": "merged", "prompt_ending": ""}
"""How an evaluation sampled before it recorded these."""
_FORMER_DEFAULTS = {
    "rewrite_show_answer": True,
    "rewrite_new_numbers": True,
    "drop_benchmark_overlap": False,
    "drop_validation_copies": False,
    "disable_dropout": False,
}
_FILLED_IN = "model_init_kwargs vllm_max_model_length pad_to_multiple_of fsdp fsdp_config deepspeed accelerator_config"


def former_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those with which the command began this run, and which have changed since."""
    predates = "method_options" not in settings  # a later run lacks only the options that its method does not take
    defaults = {
        key: old for key, old in _FORMER_DEFAULTS.items() if settings.get(key, old if predates else None) == old
    }
    return defaults if "dataset_as_is" in settings else defaults | {"dataset_as_is": False}


def with_later_options(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A run had the default of an option that came after it. If that default is new too, it may go on either way."""
    return {key: value for key, value in defaults.items() if key not in _FORMER_DEFAULTS} | dict(settings)


def comparable(before: Mapping[str, Any], now: Mapping[str, Any]) -> Mapping[str, Any]:
    """The first release logged some options as the trainer had completed them, not as they were given."""
    if "processes" in before or "processes" not in now:
        return before
    return {key: value for key, value in before.items() if key not in _FILLED_IN.split()}


def settings_in_log(header: Mapping[str, Any]) -> dict[str, Any]:
    """In the form of a manifest's, for the first release, whose manifests held none."""
    model = {"model_name_or_path": header["model"]} if "model" in header else {}
    inputs = {f"inputs.{key}": value for key, value in header.get("inputs", {}).items()}
    return model | (header.get("settings") or {}) | inputs


def manifest(stored: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    if "screening" in stored:
        return stored
    # A run from before the ids owns a model on the Hub that has none, if it has had the chance to push.
    settings = stored.get("settings") or {"push_to_hub": True}
    pushed = settings.get("hub_strategy") != "end" or (checkpoint.parent / "_finished").exists()
    ids = [""] if settings.get("push_to_hub") and pushed else []
    return {"checksums": {}, "settings": {}, "screening": {}, "run_ids": ids} | stored


def wrote_manifest_in_place(arguments: Path) -> bool:
    """The first release did, so that a kill could leave a part. Its saved arguments have no save_dtype."""
    return not arguments.exists() or b"save_dtype" not in arguments.read_bytes()


def unlogged_resume(start: int, logged: Collection[int], settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """The first release logged no resume. One into a new folder shows in a log that has a later `start` than 0."""
    if not start or start in logged:
        return None
    return {"rollout": start, "checkpoint": str(settings.get("resume_from_checkpoint") or ""), "changes": None}


def grading_in_log(header: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of `ModelSettings` that the first two releases kept only in the run's log."""
    settings = settings_in_log(header)
    names = [name_of(str(name)) for name in settings.get("reward_funcs") or settings.get("inputs.reward_funcs") or ()]
    named, short = settings.get("accuracy_reward_func") or [], list(map(short_name, names))
    judges = [short.index(name) for name in ([named] if isinstance(named, str) else named) if name in short]
    return {"reward_funcs": names, "judges": judges, "accuracy_threshold": settings.get("accuracy_threshold")}
