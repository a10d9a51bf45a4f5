"""Today's interface holds all of the released one. It may add to it, and a bundled recipe's values may change."""

import os
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

import clpo_trl
from clpo_trl import CLPOConfig
from tests.cli import clpo
from tests.released import INTERFACE, describe, read_json

RELEASED = read_json(INTERFACE)
# Each break has its line in CHANGELOG.md.
NEW_DEFAULTS = {"rewrite_show_answer": None}
CHANGED_FLAGS = {
    "drop_benchmark_overlap": {"default": True},
    "rewrite_show_answer": {"default": None},
    "accuracy_reward_func": {"nargs": "+"},
    "no_rewrite_show_answer": None,
    "max_new_tokens": None,
}
POSITIONAL = "POSITIONAL_OR_KEYWORD"


def only(names, found):
    return {name: found[name] for name in names if name in found}


@pytest.fixture
def check(in_a_copy, capsys):
    """Assert that a recipe passes `clpo check`, with the stored model and problems in place of the Hub's."""

    def check(recipe, processes=1):
        local = ("--model_name_or_path", "model", "--dataset_name", "problems.jsonl")
        flags = ("--push_to_hub", False, "--output_dir", "new", "--num_processes", processes)
        code, _, err = clpo(capsys, "check", "--config", recipe, *local, *flags)
        assert code == 0, err

    return check


def processes_for(recipe):
    return 1 if recipe.startswith("demo/") or recipe.endswith("/lora") else 8


def test_the_public_names():
    assert {*RELEASED["names"]} <= {*clpo_trl.__all__}
    assert all(callable(getattr(clpo_trl, name)) for name in RELEASED["names"])


@pytest.mark.parametrize("function", RELEASED["signatures"])
def test_a_call_means_what_it_meant(function):
    released, today = RELEASED["signatures"][function], describe.parameters(function)
    positional = [old["name"] for old in released if old["kind"] == POSITIONAL]
    assert [new["name"] for new in today if new["kind"] == POSITIONAL][: len(positional)] == positional

    today = {new["name"]: new for new in today}
    for old in released:
        new = today.pop(old["name"])
        assert new["kind"] in (old["kind"], POSITIONAL), old
        assert "default" not in old or new.get("default") == old["default"], old
    assert not [name for name, new in today.items() if "default" not in new and not new["kind"].startswith("VAR_")]


def test_the_configs_fields_and_defaults(tmp_path):
    today = {field.name: describe.default_of(field) for field in fields(CLPOConfig) if field.init}
    assert only(RELEASED["config"], today) == RELEASED["config"] | NEW_DEFAULTS

    config = CLPOConfig(str(tmp_path))
    assert config.output_dir == str(tmp_path)
    assert only(RELEASED["config"], vars(config)) == RELEASED["config"] | {
        "save_steps": 500,
        "rewrite_show_answer": False,
    }
    best = CLPOConfig(str(tmp_path), eval_strategy="steps", load_best_model_at_end=True)
    assert best.metric_for_best_model == "pass@1"


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_commands_flags_and_defaults(command):
    released, today = RELEASED["commands"][command], describe.arguments(describe.actions(command))
    for name, old in released.items():
        if (change := CHANGED_FLAGS.get(name.lstrip("-").replace("-", "_"), {})) is None:
            continue
        old, new = old | change, today.pop(name)
        same = [key for key in ("nargs", "const", "default") if key in old]
        assert only(same, new) == only(same, old), name
        assert {*old.get("takes", ())} <= {*new.get("takes", ())}, name
        assert old["required"] or not new["required"], name
    assert not [name for name, new in today.items() if new["required"]]


def test_the_changelog_names_each_break():
    text = (describe.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert not [name for name in (*NEW_DEFAULTS, *CHANGED_FLAGS) if name not in text]


def test_the_version_flag(capsys):
    code, out, _ = clpo(capsys, "--version")
    assert code == 0 and out.startswith("clpo-trl ")


def test_an_evaluations_defaults(in_a_copy):
    released = RELEASED["evaluation_defaults"]
    assert only(released, describe.evaluation_defaults()) == released


@pytest.mark.parametrize("name", RELEASED["recipes"])
def test_a_bundled_recipe_is_found_by_its_name(check, name):
    check(name, processes_for(name))


def test_a_users_copies_of_the_released_recipes_pass(check):
    for name, recipe in RELEASED["recipes"].items():
        path = Path("copies", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump(recipe), encoding="utf-8")
    for name in RELEASED["recipes"]:
        check(f"copies/{name}.yaml", processes_for(name))


def test_each_of_our_options_is_a_recipe_key(check, monkeypatch):
    monkeypatch.setenv("CLPO_FROM_RECIPE", "")
    recipe = dict.fromkeys(RELEASED["own_recipe_keys"]) | {"extends": "demo/clpo", "env": {"CLPO_FROM_RECIPE": "set"}}
    Path("mine.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    check("mine.yaml")
    assert os.environ["CLPO_FROM_RECIPE"] == "set"


def test_the_files_that_launch_commands_name():
    assert not [name for name in RELEASED["files"] if not (describe.ROOT / name).is_file()]


@pytest.mark.parametrize("kind", RELEASED["makefile"])
def test_the_makefile(kind):
    assert {*RELEASED["makefile"][kind]} <= {*describe.makefile()[kind]}
