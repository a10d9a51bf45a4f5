"""Write `stored/`. This is the record of how it was made, and runs only on commit 56e4088.

git worktree add ../released 56e4088
cp -r tests/released/second ../released/tests/released
cd ../released && make install && .venv/bin/python -m tests.released.second.write
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import clpo_trl
from tests import released
from tests.released import functions
from tests.released.describe import ROOT, run
from tests.released.second import EVAL, PROBE, SLOWER, STORED, TRAIN_WITH_REPLAY, TRAIN_WITH_SETS
from tests.released.write import RECIPE


def write_inputs():
    """The two sets are the first training problems, so each holds copies that this commit trains on."""
    shutil.copytree(released.STORED / "model", "model")
    rows = released.read_lines(shutil.copy(released.STORED / "problems.jsonl", "."))
    for name, part in (("mine.jsonl", rows[:3]), ("amc23.jsonl", rows[3:6])):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in part), encoding="utf-8")
    recipe = RECIPE.replace("validation_size: 4\nsave_steps: 4\n", "save_steps: 2\nbenchmarks: [amc23=amc23.jsonl]\n")
    Path("recipe.yaml").write_text(recipe, encoding="utf-8")


def interrupted_at(step, *words):
    def interrupt(questions, trainer_state, politely=functions.politely, **kwargs):
        if trainer_state.global_step == step:
            raise KeyboardInterrupt
        return politely(questions)

    with patch.object(functions, "politely", interrupt):
        assert run(*words) == 130


def write_stored():
    write_inputs()
    interrupted_at(4, *TRAIN_WITH_REPLAY, "--save_total_limit", 1)
    interrupted_at(2, *TRAIN_WITH_SETS)
    interrupted_at(4, *TRAIN_WITH_SETS, *SLOWER, "--resume_from_checkpoint", True)
    assert run(*PROBE) == 0
    assert run(*EVAL) == 0
    shutil.rmtree("model")


def main():
    changed = subprocess.run(["git", "diff", "--quiet", "56e4088", "--", "clpo_trl", "recipes"], cwd=ROOT)
    if changed.returncode or not Path(clpo_trl.__file__).is_relative_to(ROOT):
        raise SystemExit(f"This is not the code of 56e4088.\n\n{__doc__}")
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_stored()
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(folder, STORED)


if __name__ == "__main__":
    main()
