import json

import pytest

from clpo_trl._commands.runs import export as main
from clpo_trl._data import DataOptions, load_problems
from clpo_trl._errors import InputError
from tests.report.logs import rewrite, write_evaluation, write_run

KEPT = [
    ("Add 2 and 3.", "5"),
    ('Halve $\\frac{1}{2}$,\nthen say "done".', r"\frac{1}{4}"),
    ("求 $x$ 的值。", "1,2"),
    ("Which code\u2028opens it?", "007"),
]


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("kept", [KEPT, KEPT[:1]], ids=["several", "one"])
def test_train_reads_every_exported_row_unchanged(tmp_path, suffix, kept):
    run = write_run(tmp_path / "a", [[rewrite(text, solution=solution) for text, solution in kept]])
    output = tmp_path / "new folder" / f"rewrites{suffix}"
    main([str(run), "--output", str(output)])
    problems = load_problems(DataOptions(dataset_name=str(output)))
    assert [(row["problem"], row["solution"]) for row in problems.rows] == kept
    assert problems.counts["read"] == len(kept)


def test_a_rewrite_keeps_its_system_message(tmp_path):
    sums = [rewrite("Add 5 and 6.", solution="11"), rewrite("Add 5 and 6.", solution="4") | {"system": "Modulo 7."}]
    main([str(write_run(tmp_path / "a", [sums])), "--output", str(output := tmp_path / "rewrites.parquet")])
    rows = load_problems(DataOptions(dataset_name=str(output))).rows
    assert [(row["prompt"][0]["role"], row["solution"]) for row in rows] == [("user", "11"), ("system", "4")]


def test_what_is_left_out_is_counted(tmp_path, capsys):
    first = [rewrite(), rewrite("It is 5.", verdict="leak"), rewrite("Twice one?", solution="2"), rewrite("N/A")]
    second = [
        rewrite("Add  2 and 3.", solution="5.0"),
        rewrite("Twice one?", solution="3"),
        rewrite("Any poem.", solution=None),
        rewrite("Never solved.", rewrite_accuracy=0, trained=False),
    ]
    output = tmp_path / "out.jsonl"
    main([str(write_run(tmp_path / "a", [first])), str(write_run(tmp_path / "b", [second])), "--output", str(output)])
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert [(row["problem"], row["rewrite_accuracy"]) for row in rows] == [("Add 2 and 3.", 0.5), ("Never solved.", 0)]
    assert capsys.readouterr().out.splitlines() == [
        "8 rewrites read",
        "1 rejected in training",
        "2 without a usable problem or answer",
        "1 repeated",
        "2 with conflicting answers",
        "2 written",
        str(output),
    ]


@pytest.mark.parametrize(
    ("rewrites", "name", "message"),
    [
        ([], "out.jsonl", "the logs hold none"),
        ([rewrite(verdict="leak")], "out.jsonl", "1 rejected"),
        ([rewrite()], "out.csv", r"End --output in \.jsonl"),
    ],
)
def test_a_failed_export_leaves_the_old_file(tmp_path, rewrites, name, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        main([str(write_run(tmp_path / "a", [rewrites])), "--output", str(tmp_path / name)])
    assert (tmp_path / name).read_text() == "old"


def test_an_evaluation_is_refused(tmp_path):
    with pytest.raises(InputError, match="is an evaluation"):
        main([str(write_evaluation(tmp_path / "e", {"aime24": {"1": 1}})), "--output", str(tmp_path / "out.jsonl")])
