"""`clpo_settings.json`, saved beside the weights: how the model was prompted and graded in training."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from clpo_trl._errors import InputError
from clpo_trl._files import require_known_version

FILE_NAME = "clpo_settings.json"
VERSION = 1


@dataclass(frozen=True)
class ModelSettings:
    """None is unknown: under the Python API the user's own code writes the prompts and grades."""

    instruction: str | None = None
    system_prompt: str | None = None
    lenient: bool | None = None
    chat: bool = True
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    max_completion_length: int | None = None
    interrupt_at: int | None = None
    interrupt_text: str | None = None
    stops: list[str | int] = field(default_factory=list)
    """The texts and token ids that ended a completion, beside the model's own end tokens."""
    dataset_name: str | None = None
    """A Hub id, or a local file's bare name."""
    screened: list[str] = field(default_factory=list)
    """The benchmarks whose problems were left out of training."""
    unscreened: list[str] = field(default_factory=list)
    """Those that should have been, and could not be read."""
    reward_funcs: list[str] = field(default_factory=list)
    """As `reward_names` writes them. Empty if an earlier release saved the model."""
    judges: list[int] = field(default_factory=list)
    """The places of those that told right from wrong, in the order in which they were asked."""
    accuracy_threshold: float | None = None
    dataset_as_is: bool | None = None
    """Whether each row brought its own prompt, as a script's rows do."""
    problem_column: str | None = None
    solution_column: str | None = None
    solution_form: str | None = None
    run_id: str = ""
    """Only in a copy that was pushed, where it tells whose model a repository holds."""

    def save(self, folder: str | Path) -> None:
        text = json.dumps({"version": VERSION, **asdict(self)}, indent=2, ensure_ascii=False, default=str)
        (Path(folder) / FILE_NAME).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "ModelSettings":
        try:
            stored = json.loads(Path(path).read_bytes())
            require_known_version(stored, VERSION, path)
            settings = TypeAdapter(cls).validate_python(stored)
            if not all(0 <= place < len(settings.reward_funcs) for place in settings.judges):
                raise ValueError("one of its judges is none of its reward_funcs")
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or delete it to use the defaults.") from None
        return settings
