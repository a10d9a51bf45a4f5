"""Write `stored/` and `interface.json`. This is the record of how they were made, and runs only on commit 0a558ec.

    git worktree add ../released 0a558ec
    cp -r tests/released ../released/tests
    cd ../released && make install && .venv/bin/python -m tests.released.write

To freeze a later release too, give it a folder of its own and leave these files as they are.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

import torch
import yaml
from transformers import Qwen3Config, Qwen3ForCausalLM
from trl import GRPOConfig, ModelConfig

import clpo_trl
from tests.released import EVAL, EXPORT, INTERFACE, STORED, TRAIN, describe, functions
from tests.released.describe import ROOT, run
from tests.tiny import tiny_tokenizer

RECIPE = """\
model_name_or_path: model
dataset_name: problems.jsonl
output_dir: run
system_prompt: Be brief.
instruction: Give the number.
chat_template_kwargs:
  enable_thinking: false
lenient_grading: true
reward_funcs: [tests.released.functions.starts_right]
rewrite_func: tests.released.functions.politely
rewrite_checks: [tests.released.functions.is_about_cups]

# 4 rollouts of 4 problems x 4 completions, two updates each
max_steps: 8
num_generations: 4
generation_batch_size: 16
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
max_completion_length: 3
beta: 0.02
hard_kl_scale: 0.5
seed: 7

use_cpu: true
bf16: false
dtype: float32
optim: adamw_torch
learning_rate: 1.0e-3
lr_scheduler_type: linear
activation_checkpointing: false
validation_size: 4
save_steps: 4
logging_steps: 2
report_to: none
"""


def write_model():
    """Random, but for a leaning to say 1, 2 or 3 and then to stop, so that it is sometimes right."""
    tokenizer = tiny_tokenizer()
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=8,
        max_position_embeddings=16384,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    model = Qwen3ForCausalLM(config)
    digits = tokenizer.convert_tokens_to_ids(["1", "2", "3"])
    embeddings, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    embeddings[:, 0], head[digits, 0] = 4.0, 4.0
    embeddings[digits, 1], head[tokenizer.eos_token_id, 1] = 4.0, 5.0
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")


def write_problems():
    """Enough for one rollout of any bundled recipe."""
    with open("problems.jsonl", "w", encoding="utf-8") as file:
        for n in range(10, 82):
            left, things = n % 3 + 1, "cups" if n % 4 else "jugs"
            row = {"problem": f"Of {n + left} {things}, {n} break. How many are left?", "answer": str(left)}
            file.write(json.dumps(row) + "\n")


def write_stored():
    def interrupt_the_last_rollout(questions, trainer_state, politely=functions.politely, **kwargs):
        if trainer_state.global_step == 6:
            raise KeyboardInterrupt
        return politely(questions)

    write_model()
    write_problems()
    Path("recipe.yaml").write_text(RECIPE, encoding="utf-8")
    with patch.object(functions, "politely", interrupt_the_last_rollout):
        assert run(*TRAIN) == 130
    assert run(*EVAL) == 0
    assert run(*EXPORT) == 0


def interface():
    theirs = GRPOConfig.__dataclass_fields__
    config = {f.name: describe.default_of(f) for f in fields(clpo_trl.CLPOConfig) if f is not theirs.get(f.name)}
    inherited = {*theirs, *ModelConfig.__dataclass_fields__} - {*config}
    commands = {}
    for command in ("train", "check", "eval", "report", "export"):
        left_out = {"help", *(inherited if command in ("train", "check") else ())}
        commands[command] = [action for action in describe.actions(command) if action.dest not in left_out]
    files = sorted(path for path in (ROOT / "recipes").rglob("*") if path.is_file())
    recipes = [path for path in files if path.suffix == ".yaml" and path.parent.name != "accelerate_configs"]
    methods = [f"CLPOTrainer.{name}" for name in ("__init__", "train", "push_to_hub", "create_model_card")]
    return {
        "names": clpo_trl.__all__,
        "signatures": {name: describe.parameters(name) for name in (*methods, "math_reward")},
        "config": config,
        "commands": {command: describe.arguments(actions) for command, actions in commands.items()},
        "evaluation_defaults": {
            key: value for key, value in describe.evaluation_defaults().items() if key != "model_fingerprint"
        },
        "own_recipe_keys": sorted({action.dest for action in commands["train"]} - {"config"}),
        "recipes": {
            path.relative_to(ROOT / "recipes").with_suffix("").as_posix(): yaml.safe_load(path.read_bytes())
            for path in recipes
        },
        "files": [path.relative_to(ROOT).as_posix() for path in files],
        "makefile": describe.makefile() | {"variables": ["ACCELERATE", "ARGS", "DEMO_DIR", "GPUS", "PYTHON", "RECIPE"]},
    }


def as_json(value, indent=""):
    """With a line for each flag and each parameter."""
    inner = indent + "  "
    if len(flat := json.dumps(value)) <= 140 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + as_json(item, inner) for item in value) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(key)}: {as_json(item, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main():
    changed = subprocess.run(["git", "diff", "--quiet", "0a558ec", "--", "clpo_trl", "recipes", "Makefile"], cwd=ROOT)
    if changed.returncode or not Path(clpo_trl.__file__).is_relative_to(ROOT):
        raise SystemExit(f"This is not the code of 0a558ec.\n\n{__doc__}")
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_stored()
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(folder, STORED)
        INTERFACE.write_text(as_json(interface()) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
