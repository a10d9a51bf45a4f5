import re

import pytest

from clpo_trl._data import DataOptions, load_problems, read_rows
from tests.shared_data import ROOT, shared_file


def load(path):
    return load_problems(DataOptions(dataset_name=str(path)))


def test_dapo():
    result = load(shared_file("dapo/dapo-math-17k.parquet"))
    assert +result.counts == {"read": 17_917, "repeats": 993, "conflicting": 15, "kept": 16_909, "repaired": 615}
    for row in result.rows:
        assert not re.search('\f|"Answer:"|\\$Answer', row["problem"])
        assert re.fullmatch(r"-?\d+", row["solution"])


@pytest.mark.parametrize(
    ("name", "kept", "first_gold"),
    [
        ("dapo/processed_schema_sample.jsonl", 500, "-3"),
        ("easy/gsm8k_test.jsonl", 1319, "18"),
        ("easy/mawps_addsub.jsonl", 395, "43"),
        ("easy/mawps_singleop.jsonl", 531, "14"),
        ("easy/svamp.json", 1000, "51"),
        ("eval/aime24.jsonl", 30, "204"),
        ("eval/aime25.jsonl", 30, "70"),
        ("eval/amc23.jsonl", 40, "27"),
        ("eval/math500.jsonl", 500, "\\left( 3, \\frac{\\pi}{2} \\right)"),
        ("eval/minerva_math.jsonl", 272, "1.6"),
        ("eval/mmlu_pro_sample.jsonl", 299, "F"),
        ("eval/olympiadbench_OE_TO_maths_en_COMP.jsonl", 674, "2"),
        ("eval/theoremqa_test.json", 747, "11760"),
    ],
)
def test_public_files(name, kept, first_gold):
    rows = load(shared_file(name)).rows
    assert (len(rows), rows[0]["solution"]) == (kept, first_gold)
    assert not any("Please reason" in row["problem"] for row in rows)


def test_raw_rows_keep_their_types():
    rows = read_rows(shared_file("eval/theoremqa_test.json"))
    assert {type(row.values["Answer"]) for row in rows} == {int, float, bool, list, str}


def test_no_demo_problem_holds_its_answer():
    rows = load(ROOT / "recipes" / "demo" / "problems.jsonl").rows
    assert len(rows) == 64
    assert [row for row in rows if row["solution"] in re.findall(r"\d+", row["problem"])] == []
