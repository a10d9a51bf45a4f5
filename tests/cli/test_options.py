"""Recipes and flags."""

import dataclasses
import subprocess
import sys

import pytest
import yaml
from trl import GRPOConfig, ModelConfig

from clpo_trl import math_reward
from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import KINDS, parse_options
from clpo_trl._commands.recipes import BUNDLED
from clpo_trl._errors import InputError
from clpo_trl._options import kinds_of, typed, typed_options
from tests.cli import TEACHER, clpo
from tests.released import describe

RECIPES = sorted(
    p.relative_to(BUNDLED).as_posix() for p in BUNDLED.rglob("*.yaml") if "accelerate" not in p.parent.name
)


def parse(*words, processes=1):
    return parse_options("check", "", read_flags([*map(str, words), "--num_processes", str(processes)]), dry_run=True)


def differences(one, other):
    flat = [{**vars(o.run), **vars(o.data), **vars(o.model), **o.config.to_dict()} for o in (one, other)]
    return {key: value for key, value in flat[1].items() if flat[0][key] != value}


def test_help_is_short_and_imports_nothing_heavy():
    code = "import sys; from clpo_trl._commands.main import main\n"
    code += "try: main(['--help'])\nfinally: print('torch' in sys.modules)"
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-1] == "False" and len(lines) < 25


@pytest.mark.parametrize("command", ["train", "check", "probe"])
def test_help_names_all_of_our_options_on_two_screens(capsys, command):
    code, out, _ = clpo(capsys, command, "--help")
    ours = KINDS.keys() - kinds_of(GRPOConfig, ModelConfig).keys()
    assert code == 0 and len(out.splitlines()) <= 60 and max(map(len, out.splitlines())) <= 100
    assert ours <= {word.removeprefix("--") for word in out.split()} and "docs/trl/grpo_trainer" in out
    assert ("--gpu_memory" in out, "--limit" in out) == (command == "check", command == "probe")


def test_help_explains_the_options_that_hold_a_word(capsys):
    code, out, _ = clpo(capsys, "train", "--help", "threshold")
    assert code == 0 and "A problem is hard" in out and "--off_policy_mask_threshold" in out and "--beta" not in out
    assert "--beta" in clpo(capsys, "train", "--help", "all")[1]
    assert clpo(capsys, "train", "--help", "nonsense")[0] == 2


@pytest.mark.parametrize("processes", [1, 2])
def test_the_papers_recipe_on_too_few_gpus_blames_their_number(processes):
    with pytest.raises(InputError, match=f"written for 8 GPUs, and this run has {processes}") as error:
        parse("--config", "qwen3-8b/grpo", processes=processes)
    assert "qwen3-8b/qlora" in str(error.value) and "save_steps" not in str(error.value)
    with pytest.raises(InputError, match="save_steps=70"):
        parse("--config", "qwen3-8b/grpo", "--save_steps", 70, processes=processes)


def test_no_static_space_is_false_and_not_a_space_of_that_name(tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text("extends: demo/clpo\ntrackio_static_space_id: false")
    for words in ([recipe], ["demo/clpo", "--trackio_static_space_id", "false"]):
        assert parse("--config", *words).config.trackio_static_space_id is False
    assert parse("--config", recipe, "--trackio_static_space_id", "me/x").config.trackio_static_space_id == "me/x"
    with pytest.raises(InputError, match="must be false, or the name"):
        parse("--config", recipe, "--trackio_static_space_id")


@pytest.mark.parametrize("folder", ["qwen3-0.6b", "qwen3-1.7b"])
def test_a_small_models_baselines_differ_only_in_the_method(folder):
    clpo, grpo, recommended = (parse("--config", f"{folder}/{name}") for name in ("clpo", "grpo", "recommended"))
    of_the_method = {"restructure", "filter_groups", "hard_kl_scale", "output_dir"}
    assert differences(clpo, grpo).keys() - {"rewrite_judge"} == of_the_method and not grpo.needs.models
    assert differences(grpo, recommended).keys() == {"output_dir"}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_parses_on_its_number_of_gpus(recipe):
    options = parse("--config", recipe, *TEACHER, processes=8 if "8b" in recipe and "lora" not in recipe else 1)
    if recipe.startswith("qwen3-8b") and "qlora" not in recipe:
        assert options.config.max_steps / options.config._steps_per_rollout == 200
        assert options.config.warmup_steps / options.config._steps_per_rollout == 10
        assert options.model.dtype == "float32" or options.model.use_peft


def test_the_papers_settings():
    options = parse("--config", "qwen3-8b/clpo", processes=8)
    config = options.config
    assert (config._problems_per_rollout, config.num_generations, config._updates_per_rollout) == (64, 4, 8)
    assert (config.learning_rate, config.beta, config.hard_kl_scale, config.weight_decay) == (1e-6, 0.001, 0.3, 0.01)
    assert (options.data.max_prompt_length, config.max_completion_length) == (2048, 8192)
    assert config.chat_template_kwargs == {"enable_thinking": True}
    assert config.vllm_importance_sampling_mode == "token_truncate"
    assert (config.eval_on_start, config.eval_steps, config.load_best_model_at_end) == (True, 80, True)
    assert config.metric_for_best_model == "pass@1" and config.greater_is_better


def test_the_baseline_differs_only_in_the_method():
    ours, baseline = (parse("--config", f"qwen3-8b/{name}", processes=8) for name in ("clpo", "grpo"))
    assert differences(ours, baseline) == {
        "restructure": "none",
        "filter_groups": False,
        "hard_kl_scale": 1.0,
        "output_dir": "runs/Qwen3-8B-GRPO",
    }


def test_dapo_differs_only_in_the_method():
    ours, baseline = (parse("--config", f"qwen3-8b/{name}", processes=8) for name in ("clpo", "dapo"))
    assert differences(ours, baseline) == {
        "restructure": "none",
        "beta": 0,
        "hard_kl_scale": 1.0,
        "epsilon_high": 0.28,
        "overlong_buffer": 2048,
        "max_refills": 9,
        "output_dir": "runs/Qwen3-8B-DAPO",
    }
    _, penalty = baseline.functions["reward_funcs"]
    assert penalty(completion_ids=[[1] * length for length in (6144, 7168, 8192)]) == [0, -0.5, -1]


@pytest.mark.parametrize(("family", "processes"), [("qwen3-8b", 8), ("demo", 1)])
def test_carry_back_differs_only_in_the_method(family, processes):
    paper, ours = (parse("--config", f"{family}/{name}", processes=processes) for name in ("clpo", "carry-back"))
    assert differences(paper, ours).keys() == {"carry_back", "restructure", "hard_threshold", "output_dir"}


def test_flags_override_the_recipe():
    flags = ["--max_steps=3", "--lenient_grading", "false", "--hard-kl-scale", "0.5", "--no_keep_originals"]
    changed = differences(parse("--config", "demo/clpo"), parse("--config=recipes/demo/clpo.yaml", *flags))
    assert changed == {"max_steps": 3, "lenient_grading": False, "hard_kl_scale": 0.5, "keep_originals": False}


def test_each_flag_is_read_as_the_help_describes_it():
    compared = 0
    for action in describe.actions("train"):
        if action.dest not in KINDS or (action.type not in (None, int, float, str) and action.nargs != "?"):
            continue
        word = str(next(iter(action.choices or ["0"])))
        for flag in action.option_strings:
            if action.nargs in (0, "?"):
                words, expected = [], action.const
            elif KINDS[action.dest] in (int, float, str, str | None, int | None, float | None) or action.choices:
                words, expected = [word], action.type(word)
            elif action.nargs == "+":
                words, expected = [word, word], [action.type(word)] * 2
            else:
                continue
            assert repr(typed_options(read_flags([flag, *words]), KINDS, "")) == repr({action.dest: expected})
            compared += 1
    assert compared > 400


def test_flags_a_recipe_and_python_give_the_same_options(tmp_path):
    options = {"max_steps": 3, "top_k": 0, "report_to": [], "generation_kwargs": {"min_new_tokens": 2}}
    options |= {"instruction": "caf\udce9 2", "reward_weights": [1, -0.5], "scale_rewards": False, "eval_steps": 1}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "demo/clpo", **options}))
    flags = ["--max_steps", 9, "--max-steps=3", "--report_to", "none", "--generation_kwargs", '{"min_new_tokens": 2}']
    flags += ["--instruction", "caf\udce9 2", "--reward_weights", 1, -0.5, "--scale_rewards", False, "--eval_steps", 1]
    python = parse_options("check", "", {"config": "demo/clpo", "beta": None, **options}, dry_run=True)
    assert differences(python, parse("--config", tmp_path / "mine.yaml")) == {}
    assert differences(python, parse("--config", "demo/clpo", *flags)) == {}
    assert (python.config.max_steps, python.config.scale_rewards, python.config.beta) == (3, "none", 0.001)


def test_an_instance_is_passed_on_as_it_is_and_a_class_by_its_name():
    kind = dataclasses.make_dataclass("Method", [])
    kind.__module__ = "mine"
    instance = dataclasses.make_dataclass("Mine", ["size"], bases=(kind,))(1)
    assert typed("method", instance, str | kind) is instance
    assert [typed("method", value, str | kind) for value in ("clpo", kind)] == ["clpo", "mine.Method"]
    with pytest.raises(InputError, match="method must be an instance of Method or text"):
        typed("method", {}, str | kind)


def test_a_probe_takes_its_limit_from_a_recipe_and_leaves_the_held_out_problems_alone(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: demo/clpo\nlimit: 7\nvalidation_size: 4")
    options = parse_options("probe", "", {"config": tmp_path / "mine.yaml"}, fixed={"eval_strategy": "no"})
    assert (options.asked["limit"], options.run.validation_size, options.config.output_dir) == (7, 4, "runs/demo-probe")
    assert options.config.eval_strategy == "no"


def test_math_reward_as_a_function_is_the_verifier_with_its_options():
    options = parse_options("check", "", {"config": "demo/clpo", "reward_funcs": [math_reward]}, dry_run=True)
    (reward,) = options.functions["reward_funcs"]
    assert options.run.uses_verifier and reward(completions=["I make it 4"], solution=["4"]) == [1]


def test_a_fault_names_the_recipe_that_has_it(tmp_path):
    (tmp_path / "base.yaml").write_text("model_name_or_path: m\nbeta: much")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml")
    with pytest.raises(InputError, match=r"base\.yaml: beta must be a number"):
        parse("--config", tmp_path / "mine.yaml")


@pytest.mark.parametrize("flags", [["--eval_strategy", "no"], ["--validation_size", "0"]])
def test_one_flag_switches_validation_off(flags):
    options = parse("--config", "qwen3-8b/clpo", *flags, processes=8)
    assert (options.run.validation_size, options.config.eval_on_start, options.config.load_best_model_at_end) == (
        0,
        False,
        False,
    )


CLEAN = (
    "model_name_or_path: m\nlearning_rate: 0.000001\nsave_strategy: 'no'\n"
    "instruction: café\nreport_to: []\nmax_steps: 1000\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \r\n").encode(),
        CLEAN.replace("0.000001", "1e-6")
        .replace("'no'", "no")
        .replace("[]", "none")
        .replace("1000", "'1000'")
        .encode(),
        f"---\n# a comment\n{CLEAN}system_prompt:\nreward_funcs: math_reward\nkeep_originals: 'yes'\n".encode(),
    ],
)
def test_a_recipe_as_people_save_it(tmp_path, saved):
    (tmp_path / "clean.yaml").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert differences(parse("--config", tmp_path / "clean.yaml"), parse("--config", tmp_path / "saved.yaml")) == {}


def test_a_recipe_in_a_code_page_is_refused(tmp_path):
    (tmp_path / "saved.yaml").write_text(CLEAN, encoding="cp1252")
    with pytest.raises(InputError, match=r"saved.yaml, line 4: not valid utf-8 .* Save the file as UTF-8\.$"):
        parse("--config", tmp_path / "saved.yaml")


def test_the_encoding_of_the_data_is_a_key_and_a_flag(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: demo/clpo\ndataset_encoding: cp1252\n")
    assert parse("--config", tmp_path / "mine.yaml").data.dataset_encoding == "cp1252"
    assert parse("--config", tmp_path / "mine.yaml", "--dataset_encoding", "gbk").data.dataset_encoding == "gbk"


def test_null_undoes_a_key_of_the_extended_recipe_and_data_is_found_beside_its_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "problems.jsonl").touch()  # not the demo's
    (tmp_path / "mine.yaml").write_text("extends: demo/clpo\nsystem_prompt: null\n")
    data = parse("--config", tmp_path / "mine.yaml").data
    assert dataclasses.replace(parse("--config", "demo/clpo").data, system_prompt=None) == data
    assert data.dataset_name == str(BUNDLED / "demo" / "problems.jsonl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hard_treshold: 0.2", "'hard_treshold'. Did you mean hard_threshold"),
        ("beta: 1\nbeta: 2", "beta twice, on lines 2 and 3"),
        ("max_steps: 2.5", "max_steps must be a whole number, not 2.5"),
        ("beta: [1]", "beta must be a number"),
        ("beta: yes", "beta must be a number, not true"),
        ("reward_weights: [1, true]", "reward_weights must be a number"),
        ("save_total_limit: yes", "save_total_limit must be a whole number"),
        ("env: 1", "env must be a mapping"),
        ("beta: 0,5", "beta must be a number"),
        ("filter_groups: maybe", "filter_groups must be true or false"),
        ("restructure: no", "restructure must be text, not false"),
        ("chat_template_kwargs: thinking", "chat_template_kwargs must be a mapping"),
        ("optim: adam", "optim"),
        ("num_generations: 3", "divisible by num_generations"),
        ("per_device_train_batch_size: 0", "at least 1"),
        ("warmup_ratio_x: 1", "--help lists"),
        ("env: " + "[" * 100_000, "values are nested more than 30 deep"),
        ("env: &a [*a]", "nested more than 30 deep"),
        ("".join(f"k{n}: &a{n} [{f'*a{n - 1}' if n else 1}]\n" for n in range(50)), "nested more than 30 deep"),
        ("".join(f"k{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 1}]\n" for n in range(12)), "over 20,000 values"),
        (f"k: &a {'x' * 90_000}\nenv: [{'*a,' * 500}]", "10,000,000 characters"),
        ("seed: " + "1:" * 100_000 + "1", "over 100,000 characters"),
        ("extends: " + "x" * 5000, "There is no recipe"),
        ("\tbeta: 1", "line 2"),
        ("extends: bad.yaml", "extends itself"),
        ("extends: nowhere", "no recipe 'nowhere'.*demo/clpo"),
        ("# " + "x" * 1_000_000, "over 1,000,000 bytes"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(f"model_name_or_path: m\n{text}\n")
    with pytest.raises(InputError, match=message):
        parse("--config", tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--config", "demo/clpo", "--max_step", "3"], "Did you mean max_steps?"),
        (["--config", "demo/clpo", "--max_steps", "three"], "--max_steps"),
        (["--config", "demo/clpo", "--generation_batch_size", "18"], "generation_batch_size (18) must be divisible"),
        (["--config", "demo/clpo", "--generation_kwargs", "{oops"], "generation_kwargs must be a mapping"),
        (["--config"], "expected one argument"),
        (["demo/clpo"], "given as --config demo/clpo"),
        (["--config", "demo/clpo", "--instruction", "Be", "brief"], "--instruction must be text"),
        (["--config", "demo/clpo", "--output_dir", "--bf16"], "--output_dir: expected one argument"),
        ([], "--config demo/clpo"),
    ],
)
def test_a_bad_command_is_one_message(capsys, words, message):
    code, out, err = clpo(capsys, "train", *words)
    assert (code, out) == (2, "") and message in err and len(err.splitlines()) == 1
