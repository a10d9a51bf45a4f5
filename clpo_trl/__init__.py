"""CLPO for TRL. The names in `__all__` are the public interface; every module that starts with `_` is private."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from clpo_trl._errors import InputError

if TYPE_CHECKING:
    from clpo_trl._commands.launch import check, probe, train
    from clpo_trl._commands.problems import load_problems
    from clpo_trl._config import CLPOConfig
    from clpo_trl._evaluation.run import evaluate
    from clpo_trl._grading import math_reward
    from clpo_trl._report.command import report
    from clpo_trl._report.export import export
    from clpo_trl._trainer import CLPOTrainer

    __version__: str

__all__ = ["CLPOConfig", "CLPOTrainer", "InputError", "__version__", "load_problems", "math_reward"]
__all__ += ["check", "evaluate", "export", "probe", "report", "train"]  # the commands

# Imported on first use, so that `clpo --help` and the grading worker do not wait for torch.
_MODULES = {
    "CLPOConfig": "_config",
    "CLPOTrainer": "_trainer",
    "check": "_commands.launch",
    "evaluate": "_evaluation.run",
    "export": "_report.export",
    "load_problems": "_commands.problems",
    "math_reward": "_grading",
    "probe": "_commands.launch",
    "report": "_report.command",
    "train": "_commands.launch",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version("clpo-trl")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
