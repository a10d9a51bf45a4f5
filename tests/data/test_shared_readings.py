"""Training, evaluation and the checks read a gold and write a prompt alike."""

from types import SimpleNamespace

import pytest

from clpo_trl._data import DataOptions, read_gold
from clpo_trl._grading.golds import usable_gold
from clpo_trl._prompts import for_model, make_prompt
from clpo_trl._text import without_thousands
from tests.rewriting import verdict


@pytest.mark.parametrize("value", ["1200", 1200.0, ["1200"], "3 * 400 = 1200\n#### 1,200", r"So $\boxed{1200}$."])
def test_the_loader_the_verifier_and_the_leak_check_read_one_gold(value):
    assert read_gold(value) == usable_gold(value) == "1200"
    assert verdict("Triple 400 to get 1,200.", "Triple 400.", value) == "leak"


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (r"1,200, 3{,}000 and 4,\!500\,000.25", "1200, 3000 and 4500000.25"),
        ("Some left.1,200 stay.", "Some left.1200 stay."),
        *((text, text) for text in ("1,20", "1,2000", "1234,567", "0.125,250", ".125,250", "0,125")),
    ],
)
def test_thousands(text, plain):
    assert without_thousands(text) == plain


def test_each_part_of_a_base_models_prompt_ends_in_a_blank_line():
    base = SimpleNamespace(chat_template=None)
    assert for_model(base, make_prompt("Q?", DataOptions(instruction="Go.", system_prompt="S"))) == "S\n\nQ?\n\nGo.\n\n"
