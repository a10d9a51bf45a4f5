"""What commit 0a558ec offers and stores, which every later release must still take.

`stored/` and `interface.json` were written by that commit, through `write.py`. Never edit or rewrite them to make a
test pass: users hold files and programs like them. The tests use the public interface alone.
"""

import json
from pathlib import Path

STORED = Path(__file__).parent / "stored"
INTERFACE = Path(__file__).parent / "interface.json"

# The commands that wrote `stored/`, run inside it.
TRAIN = ("train", "--config", "recipe.yaml")
EVAL = (
    *("eval", "--model", "run/checkpoint-4", "--benchmarks", "problems.jsonl", "--output_dir", "evaluation"),
    *("--limit", "6", "--num_samples", "4", "--backend", "transformers", "--dtype", "float32"),
)
EXPORT = ("export", "run", "--output", "rewrites.jsonl")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]
