"""No rewriter sees the gold unless it is asked for."""

import json

import pytest

from clpo_trl._methods.records import Difficulty, RewriteRequest
from clpo_trl._sampling.authors import Answer, PolicyAuthor
from tests.cli import clpo, small_run
from tests.rewriting import QUESTION
from tests.rig.chat_server import chat_server, completion
from tests.scripted import scripted_trainer

GOLD = "86421"
REQUESTS = [RewriteRequest({"solution": GOLD}, QUESTION, level) for level in (Difficulty.HARD, Difficulty.MEDIUM)]

pytestmark = pytest.mark.parametrize("shown", [{}, {"rewrite_show_answer": True}], ids=["default", "shown"])


def test_the_policy(shown, tiny_model, tmp_path, monkeypatch):
    trainer, asked = scripted_trainer(tiny_model, tmp_path, trainer={"rewrite_func": None}, **shown), []
    monkeypatch.setattr(PolicyAuthor, "answer", lambda _, prompts, *rest: asked.extend(prompts) or [Answer("No.")] * 2)
    trainer._rewriter.rewrite(REQUESTS, "")
    assert [GOLD in str(prompt) for prompt in asked] == [bool(shown)] * 2


def test_the_teacher(shown, tiny_model, tmp_path):
    asked = []
    with chat_server(lambda text: asked.append(text) or completion("No.")) as (options, _):
        options |= {"rewriter": "teacher", "trainer": {"rewrite_func": None}}
        scripted_trainer(tiny_model, tmp_path, **options, **shown)._rewriter.rewrite(REQUESTS, "")
    assert [GOLD in text for text in asked if QUESTION in text] == [bool(shown)] * 2


def test_the_example_of_clpo_check(shown, tiny_model, tmp_path, capsys):
    rows = ({"problem": f"Ann has {n} figs. How many?", "solution": GOLD} for n in range(8))
    (data := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"dataset_name": data, "rewrite_func": None, "rewrite_keep_question": False} | shown
    code, output, _ = clpo(capsys, "check", *small_run(tiny_model, tmp_path / "run", **options))
    request = output.partition("Its rewrite request")[2]
    assert code == 0 and "figs" in request and (GOLD in request) == bool(shown)
