"""Awkward completions, by kind. The files were written for this project and are model-labelled."""

import json
from pathlib import Path

import pytest

from clpo_trl._grading import grade

FILES = ("grading", "more", "reward", "variant")


def marks(case):
    if case.get("known_miss"):
        return [pytest.mark.xfail(reason="a right answer in a form that is not read", strict=True)]
    # Each of these may run to the deadline; test_worker.py covers that with a shorter one.
    return [pytest.mark.slow] if case["kind"] == "slow" and not case["expected"] else []


def load(name):
    cases = map(json.loads, Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines())
    return [
        pytest.param(case, id=f"{name.partition('_')[0]}-{line}-{case['kind']}", marks=marks(case))
        for line, case in enumerate(cases, 1)
    ]


@pytest.mark.parametrize("case", [case for name in FILES for case in load(f"{name}_cases.jsonl")])
def test_case(case):
    result = grade(case["completion"], case["gold"], lenient=case.get("lenient", False))
    assert result.right == case["expected"], result
