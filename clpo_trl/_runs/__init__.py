"""What a run stores, and how it stops, resumes and is published."""

from pathlib import Path

SAMPLES_FILE = "samples.jsonl"
"""Marks an evaluation, which may lie in a run's folder."""


def run_folder(model: Path) -> Path:
    """Of a run's final model, or of one of its checkpoints."""
    return model.parent if model.name.startswith("checkpoint-") else model
