"""What a command tells the trainer, which a script does not."""

from dataclasses import dataclass, field
from typing import Any

from clpo_trl._processes.signals import StopRequest


@dataclass(frozen=True)
class Recipe:
    """With one, the trainer takes the data and the starting point as checked, and leaves the end to the command."""

    settings: dict[str, Any]
    """All that the command was given."""
    screening: dict[str, Any]
    """What the benchmarks took out."""
    for_evaluation: dict[str, Any]
    """Fields of `ModelSettings`."""
    stop_request: StopRequest = field(default_factory=StopRequest)
