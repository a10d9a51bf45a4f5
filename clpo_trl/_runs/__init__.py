"""What a run stores, and how it stops, resumes and is published."""

SAMPLES_FILE = "samples.jsonl"
"""Marks an evaluation, which may lie in a run's folder."""
