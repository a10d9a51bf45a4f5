import shutil

import pytest

from clpo_trl._commands.runs import export, report
from clpo_trl._errors import InputError
from clpo_trl._runs.log import FILE_NAME
from tests.cli import clpo
from tests.report.logs import rewrite, write_evaluation, write_run


@pytest.mark.parametrize("command", ["report", "export"])
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (f"a/{FILE_NAME}", "is an input"),
        ("a/eval/results.json", "is an input"),
        ("symbolic.jsonl", "is an input"),
        ("hard.jsonl", "is an input"),
        (f"b/{FILE_NAME}", "is the log of a run"),
        ("a/_run_log.1.jsonl", "is the log of a run"),
        ("a/_run_log.2.jsonl", "has the name of a run's log"),
        ("copy.jsonl", "is the log of a run"),
        ("copy.html", "is the log of a run"),
        ("to_older.jsonl", "is the log of a run"),
        ("a/eval/grades.jsonl", "is an evaluation's file"),
        ("a", "is a folder"),
        (f"a/{FILE_NAME}/out.{{}}", "cannot be written"),
        ("new/out.pdf", "has no format that this command writes"),
        ("out", "has no format that this command writes"),
    ],
)
def test_a_bad_output_is_refused_and_no_file_changes(tmp_path, capsys, command, output, message):
    run = write_run(tmp_path / "a", [[rewrite()]])
    write_run(tmp_path / "b")
    write_evaluation(run / "eval", {"aime24": {"1": 1}})
    (tmp_path / "symbolic.jsonl").symlink_to(run / FILE_NAME)
    (tmp_path / "hard.jsonl").hardlink_to(run / FILE_NAME)
    for copy in ("a/_run_log.1.jsonl", "copy.jsonl", "copy.html"):
        shutil.copy(run / FILE_NAME, tmp_path / copy)
    (tmp_path / "to_older.jsonl").symlink_to(run / "_run_log.1.jsonl")
    (run / "eval" / "grades.jsonl").write_text("{}")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    output = output.format({"report": "html", "export": "jsonl"}[command])
    code, _, err = clpo(capsys, command, run, "--output", tmp_path / output)
    assert code == 2 and message in err
    assert contents() == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize("command", [report, export])
def test_a_missing_run_is_named(tmp_path, command):
    with pytest.raises(InputError, match="typo does not exist"):
        command([str(tmp_path / "typo"), "--output", str(tmp_path / "out.jsonl")])
