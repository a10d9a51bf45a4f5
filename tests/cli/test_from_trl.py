"""A recipe for `trl grpo`, under `clpo train`."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from trl.scripts import grpo

from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.launch_flags import split_options
from clpo_trl._commands.options import parse_options
from clpo_trl._errors import InputError
from clpo_trl._runs.log import read_records
from clpo_trl._sampling.verdicts import reward_name, verifiers
from tests import our_seeds
from tests.cli import SAVING, clpo
from tests.rig import ROOT

AS_TRL = "--restructure none --filter_groups false --hard_kl_scale 1 --beta 0 --use_bias_correction_kl true".split()  # noqa: SIM905


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def row(n):
    chat = [("system", "Be brief."), ("user", "1 + 1?"), ("assistant", "2"), ("user", f"What is {n} / 2?")]
    prompt = [{"role": role, "content": content} for role, content in chat]
    return {"prompt": prompt, "solution": f"So $\\boxed{{\\frac{{{n}}}{{2}}}}$.", "bonus": n}


@pytest.fixture
def recipe(tmp_path, tiny_model):
    write_rows(tmp_path / "data" / "train.jsonl", map(row, range(12)))
    write_rows(tmp_path / "data" / "test.jsonl", map(row, range(20, 23)))

    def recipe(**keys):
        keys = {
            "model_name_or_path": tiny_model,
            "dataset_name": str(tmp_path / "data"),
            "reward_funcs": ["tests.rewards.coin_by_column", "think_format_reward"],
            **{"use_cpu": True, "bf16": False, "optim": "sgd", "learning_rate": 0.1, "max_steps": 2},
            **{"num_generations": 4, "max_completion_length": 4, "output_dir": str(tmp_path / "run")},
        } | keys
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(keys))
        return str(tmp_path / "recipe.yaml")

    return recipe


def assert_same_update(model, one, other):
    start, ours, theirs = (load_file(Path(folder) / "model.safetensors") for folder in (model, one, other))
    change = torch.cat([(theirs[name] - start[name]).flatten() for name in start])
    gap = torch.cat([(theirs[name] - ours[name]).flatten() for name in start])
    assert change.norm() > 0.01 and gap.norm() < 1e-3 * change.norm()


@pytest.mark.slow
def test_the_two_commands_give_the_same_update(recipe, tiny_model, tmp_path):
    path, scripts = recipe(max_steps=1, reward_funcs=["tests.our_seeds.coin_by_column"]), Path(sys.executable).parent
    subprocess.run([scripts / "trl", "grpo", "--config", path, "--output_dir", tmp_path / "trl"], check=True, cwd=ROOT)
    subprocess.run([scripts / "clpo", "train", "--config", path, *AS_TRL], check=True, cwd=ROOT)
    assert_same_update(tiny_model, tmp_path / "run", tmp_path / "trl")


@pytest.fixture
def reward_model(tiny_model, tmp_path):
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1).save_pretrained(tmp_path / "judge")
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path / "judge")
    return str(tmp_path / "judge")


@pytest.mark.parametrize("kind", ["folder", "mixture", "stream", "reward model"])
def test_each_kind_of_recipe_gives_trls_update(recipe, tiny_model, tmp_path, capsys, request, monkeypatch, kind):
    monkeypatch.setattr("trl.GRPOTrainer._generate_single_turn", our_seeds.generate)
    parts = [{"path": str(tmp_path / "data"), "split": split, "fraction": 0.5} for split in ("train", "test")]
    path = recipe(
        max_steps=1,
        **{
            "folder": lambda: {"ignore_bias_buffers": True},
            "mixture": lambda: {"datasets": parts, "dataset_name": None},
            "stream": lambda: {"dataset_streaming": True, "shuffle_dataset": False},
            "reward model": lambda: {
                "reward_model_name_or_path": request.getfixturevalue("reward_model"),
                "reward_funcs": None,
            },
        }[kind](),
    )
    grpo.main(*grpo.make_parser().parse_args_and_config(["--config", path, "--output_dir", str(tmp_path / "trl")]))
    code, out, err = clpo(capsys, "train", "--config", path, *AS_TRL)
    assert code == 0 and "as they are" in out, err
    assert_same_update(tiny_model, tmp_path / "run", tmp_path / "trl")


def test_it_validates_on_the_test_split_and_rewrites_only_the_last_question(recipe, tmp_path, capsys):
    path = recipe(eval_strategy="steps", eval_steps=2, medium_threshold=1, rewrite_func="tests.rewards.politely")
    assert clpo(capsys, "train", "--config", path)[0] == 0
    records = list(read_records(tmp_path / "run" / "_run_log.jsonl"))
    assert [(r["step"], r["problems"]) for r in records if r["type"] == "validation"] == [(2, 3)]
    rewrites = [rewrite["rewrite"] for r in records if r["type"] == "rollout" for rewrite in r["rewrites"]]
    assert len(rewrites) == 4 and all(text.startswith("Please tell me. What is ") for text in rewrites)
    assert json.loads((tmp_path / "run" / "clpo_settings.json").read_text())["instruction"] is None


def test_code_with_tests_and_no_gold_trains(train, tmp_path):
    write_rows(tmp_path / "code.jsonl", [{"question": f"Write f{n}.", "tests": [f"f{n}()"]} for n in range(8)])
    code, out, _ = train(dataset_name=tmp_path / "code.jsonl", reward_funcs="tests.rewards.passes_tests")
    assert code == 0 and "2 rollouts made 2 updates" in out


def test_a_run_from_before_dataset_as_is_goes_on_with_rebuilt_rows(recipe, tmp_path, capsys):
    write_rows(tmp_path / "one.jsonl", [{"prompt": f"{n}?", "solution": n} for n in range(8)])
    path = recipe(dataset_name=str(tmp_path / "one.jsonl"), reward_funcs=["tests.rewards.coin"], **SAVING)
    clpo(capsys, "train", "--config", path, "--dataset_as_is", False, "--max_steps", 1)
    (tmp_path / "run" / "_finished").unlink()
    assert "dataset_as_is was False, now True" in clpo(capsys, "train", "--config", path)[2]

    manifest = tmp_path / "run" / "checkpoint-1" / "clpo_checkpoint.json"
    stored = json.loads(manifest.read_text())
    del stored["settings"]["dataset_as_is"]
    manifest.write_text(json.dumps(stored))
    code, out, _ = clpo(capsys, "train", "--config", path)
    assert code == 0 and "Resuming from" in out and "as they are" not in out


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"eval_strategy": "steps", "dataset_test_split": "dev"}, "needs the split 'dev'"),
        ({"eval_strategy": "steps", "dataset_name": "data/train.jsonl"}, "has no splits. Set validation_size"),
        ({"dataset_streaming": True, "max_steps": -1}, "streaming needs max_steps"),
        ({"reward_funcs": ["acuracy_reward"]}, "module.function, or use math_reward, accuracy_reward"),
        ({"reward_model_name_or_path": "./nowhere"}, "Cannot read reward_model_name_or_path"),
        ({"datasets": [{"path": "./nowhere"}]}, "The mixture in `datasets` cannot be loaded"),
    ],
)
def test_faults_show_before_a_model_loads(recipe, capsys, keys, message):
    code, out, err = clpo(capsys, "train", "--config", recipe(**keys))
    assert code == 2 and message in err and "Loading" not in out


def test_a_stream_is_read_as_far_as_the_run_needs(recipe, tmp_path, capsys):
    write_rows(tmp_path / "long.jsonl", map(row, range(1100)))
    path = recipe(dataset_name=str(tmp_path / "long.jsonl"), dataset_streaming=True, max_steps=1)
    assert "1,002 rows read" in clpo(capsys, "train", "--config", path)[1]


def parse(path):
    return parse_options("check", "", {"config": path}, dry_run=True)


def test_neither_a_format_nor_a_reward_model_decides_accuracy(recipe):
    names = ["think_format_reward", "get_soft_overlong_punishment", "reasoning_accuracy_reward", "accuracy_reward"]
    options = parse(recipe(reward_model_name_or_path="judge", reward_funcs=names))
    rewards = options.functions["reward_funcs"]
    assert rewards[0] == "judge" and rewards[2](completion_ids=[[1] * 1152]) == [-0.5]
    assert reward_name(rewards[verifiers(rewards, None)[0]]) == "reasoning_accuracy_reward"
    options = parse(recipe(reward_funcs=["trl.rewards.think_format_reward", "accuracy_reward"]))
    rewards = options.functions["reward_funcs"]
    assert reward_name(rewards[verifiers(rewards, options.config.accuracy_reward_func)[0]]) == "accuracy_reward"


def test_null_lifts_a_limit_unless_it_undoes_a_base(recipe):
    assert parse(recipe(max_completion_length=None)).config.max_completion_length is None
    assert parse(recipe(max_completion_length=None, extends="demo/clpo")).config.max_completion_length == 512


def test_launch_options_may_be_keys_or_torchruns_flags(recipe, monkeypatch):
    path = recipe(num_processes=4, accelerate_config="multi_gpu")
    flags, rest = split_options(
        read_flags(["--config", path, "--nproc-per-node", "8", "--nnodes=2", "--master_port", "1"])
    )
    assert rest == {"config": path} and parse(path).config.max_steps == 2
    assert {"--num_processes=16", "--num_machines=2", "--main_process_port=1"} < set(flags)
    assert any(flag.endswith("trl/accelerate_configs/multi_gpu.yaml") for flag in flags)
    assert "--num_processes=4" in split_options({"config": path})[0]
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert split_options({"config": path})[0] == []


def test_a_flag_counts_the_recipes_machines(recipe):
    assert "--num_processes=16" in split_options({"config": recipe(nnodes=2), "nproc_per_node": 8})[0]


def test_a_recipes_env_launches_nothing(recipe):
    assert split_options({"config": recipe(env={"NAME": "value"})})[0] == []


FIELDS = [field for kind in grpo.make_parser().dataclass_types for field in dataclasses.fields(kind) if field.init]
SAMPLES = {
    "reward_funcs": ["accuracy_reward"],
    "datasets": [{"path": "owner/name", "columns": ["prompt"]}],
    "reward_weights": [0.5],
    "liger_kernel_config": {"rope": True},
    "target_modules": "all-linear",
}


def other_values(field, default):
    """For each type that the field takes, a value that is not its default."""
    if sample := next((value for name, value in SAMPLES.items() if field.name.endswith(name)), None):
        return [sample]
    if choices := field.metadata.get("choices") or getattr(type(default), "_value2member_map_", None):
        return [choice for choice in choices if choice != default][:2]
    kinds = str(field.type)
    bare = kinds.replace("list[str]", "").replace("dict[str", "")
    values = {"bool": not default, "int": 16, "float": 0.5, "dict": {}, "list[str]": ["a", "b"]}
    return [value for kind, value in values.items() if kind in kinds and (kind != "int" or "list" not in bare)] or ["x"]


@pytest.mark.filterwarnings("ignore")
def test_each_key_of_trl_works_or_is_refused_with_its_reason(recipe, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))
    refused, agreed = {}, set()
    for field in FIELDS:
        for value in other_values(field, field.default):
            path = recipe(**{field.name: value})
            try:
                expected = {
                    k: v
                    for part in grpo.make_parser().parse_args_and_config(["--config", path])
                    for k, v in vars(part).items()
                }[field.name]
            except (Exception, SystemExit):
                expected = None  # TRL takes no such value here, or not on this machine
            try:
                options = parse(path)
            except InputError as error:
                assert "no option" not in str(error)
                if expected is not None and value != "x":  # which TRL refuses too, but later
                    refused[field.name] = str(error)
                continue
            parts = options.run, options.data, options.model, options.config
            ours = {k: v for part in parts for k, v in vars(part).items()}[field.name]
            if expected is not None and field.name not in ("datasets", "use_cpu", "tf32", "deepspeed"):
                assert ours == expected, field.name
                agreed.add(field.name)
    assert len(agreed) > 0.85 * len(FIELDS) > 150
    documented = (ROOT / "docs" / "options.md").read_text().partition("## What is refused")[2]
    assert not {name: why for name, why in refused.items() if name not in why or f"`{name}" not in documented}
