"""No rewriter sees the gold unless it is asked for."""

import json

import pytest

from tests.cli import clpo, small_run
from tests.rig.chat_server import chat_server, completion
from tests.scripted import dataset, scripted_trainer

GOLD = "86421"
PROBLEMS = [problem | {"solution": GOLD} for problem in dataset(["hard/WWWW", "medium/RRWW"])]

pytestmark = pytest.mark.parametrize("shown", [{}, {"rewrite_show_answer": True}], ids=["default", "shown"])


def test_the_policy(shown, tiny_model, tmp_path):
    functions = {"rewrite_func": None, "rewrite_checks": lambda: False}
    trainer, asked = scripted_trainer(tiny_model, tmp_path, trainer=functions, **shown), []
    completions, decode = trainer.completions, trainer._tokenizer.decode
    trainer.completions = lambda ids, places: asked.extend(map(decode, ids)) or completions(ids, places)
    trainer.roll_out(PROBLEMS)
    assert [GOLD in prompt for prompt in asked if "Rewrite" in prompt] == [bool(shown)] * 2


def test_the_teacher(shown, tiny_model, tmp_path):
    asked = []
    with chat_server(lambda text: asked.append(text) or completion("No.")) as (options, _):
        options |= {"rewriter": "teacher", "trainer": {"rewrite_func": None}}
        scripted_trainer(tiny_model, tmp_path, **options, **shown).roll_out(PROBLEMS)
    assert [GOLD in text for text in asked if "Rewrite" in text] == [bool(shown)] * 2


def test_the_example_of_clpo_check(shown, tiny_model, tmp_path, capsys):
    rows = ({"problem": f"Ann has {n} figs. How many?", "solution": GOLD} for n in range(8))
    (data := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"dataset_name": data, "rewrite_func": None, "rewrite_keep_question": False} | shown
    code, output, _ = clpo(capsys, "check", *small_run(tiny_model, tmp_path / "run", **options))
    request = output.partition("Its rewrite request")[2]
    assert code == 0 and "figs" in request and (GOLD in request) == bool(shown)
