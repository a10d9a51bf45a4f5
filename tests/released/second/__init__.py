"""What commit 56e4088 stores. `write.py` made `stored/` with that commit, and it is never edited or written again."""

from pathlib import Path

STORED = Path(__file__).parent / "stored"

# The commands that wrote `stored/`, run inside it. The model is the first release's.
TRAIN = ("train", "--config", "recipe.yaml")
TRAIN_WITH_REPLAY = (*TRAIN, "--method", "rewrite_first", "--replay", "--output_dir", "replay")
TRAIN_WITH_SETS = (*TRAIN, "--validation_size", "4", "--validation_sets", "mine.jsonl", "amc23=amc23.jsonl")
SLOWER = ("--learning_rate", "5e-4")
PROBE = ("probe", "--config", "recipe.yaml", "--limit", "8", "--output_dir", "probe")
EVAL = (
    *("eval", "--model", "run/checkpoint-4", "--benchmarks", "mine.jsonl", "amc23=amc23.jsonl"),
    *("--output_dir", "evaluation", "--num_samples", "2", "--backend", "transformers", "--dtype", "float32"),
)
