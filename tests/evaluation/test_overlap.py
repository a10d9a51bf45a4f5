import pytest

from clpo_trl._data import copies as _copies
from clpo_trl._errors import InputError
from clpo_trl._evaluation import overlap

LONG = (
    r"A rope of length $\dfrac{3}{4}$ is cut into $\left( n + 1 \right)$ equal pieces. Find the length of one if n = 12"
)


def find_overlap(texts, benchmarks):
    return overlap.find_overlap(list(map(_copies.Wording, texts)), benchmarks)


def test_dressing_is_ignored_and_meaning_is_not(write_rows):
    benchmark = write_rows(
        "b.jsonl", [{"problem": text, "answer": 1} for text in (LONG, "Find $x+1.5$.", "求这个数。")]
    )
    same = [
        r"a ROPE of length \(\frac 3 4\) is cut into (n+1) \text{equal} pieces.  Find the length of one if $n=12$.",
        f"{LONG}. Give m + n for the answer m/n.",
        LONG.partition(" if ")[0],
        "find x + 1.5",
        "求这个数",
    ]
    different = [
        LONG + "5",
        LONG + " + 1",
        LONG.replace("+", "-"),
        "Find $x+15$.",
        "Let x = 2. Find $x+1.5$.",
        "",
        "求和。",
    ]
    assert find_overlap([*same, *different], [benchmark]).indices == set(range(len(same)))


def test_a_generic_question_matches_only_with_its_options(write_rows):
    question = "Which of the following statements about the numbers below is true?"
    path = write_rows("m.jsonl", [{"question": question, "options": ["2 is odd", "3 is odd"], "answer": "B"}])
    training = [f"{question}\nA. 5 is even\nB. 6 is even", f"{question}\n\nA. 2 is odd\nB. 3 is odd"]
    assert find_overlap(training, [f"mmlu_pro={path}"]).indices == {1}


def test_problems_from_one_template_are_not_compared_in_pairs(write_rows, monkeypatch):
    texts = [f"Read the following problem with care and answer it in full: what is {n} squared?" for n in range(400)]
    calls, real = [], _copies._stands_at
    monkeypatch.setattr(_copies, "_stands_at", lambda *arguments: calls.append(1) or real(*arguments))
    benchmark = write_rows("b.jsonl", [{"problem": text, "answer": 1} for text in texts[190:]])
    assert find_overlap(texts[:200], [benchmark]).indices == set(range(190, 200))
    assert len(calls) < len(texts)


def test_a_bad_name_is_an_error_and_a_file_that_cannot_be_read_is_named():
    with pytest.raises(InputError, match="nonesuch"):
        find_overlap(["Q"], ["nonesuch"])
    assert "not checked: amc23 (missing.jsonl" in find_overlap(["Q"], ["amc23=missing.jsonl"]).summary()
