import pytest

from clpo_trl._cli.runs import export, report
from clpo_trl._errors import InputError
from clpo_trl._runs.log import FILE_NAME
from tests.report.logs import rewrite, write_evaluation, write_run


@pytest.mark.parametrize("command", [report, export])
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (f"a/{FILE_NAME}", "is an input"),
        ("a/eval/results.json", "is an input"),
        ("symbolic.jsonl", "is an input"),
        ("hard.jsonl", "is an input"),
        (f"b/{FILE_NAME}", "is the log of a run"),
        ("a", "is a folder"),
        (f"a/{FILE_NAME}/out.jsonl", "cannot be written"),
    ],
)
def test_a_bad_output_is_refused_and_no_file_changes(tmp_path, command, output, message):
    run = write_run(tmp_path / "a", [[rewrite()]])
    write_run(tmp_path / "b")
    write_evaluation(run / "eval", {"aime24": {"1": 1}})
    (tmp_path / "symbolic.jsonl").symlink_to(run / FILE_NAME)
    (tmp_path / "hard.jsonl").hardlink_to(run / FILE_NAME)

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(InputError, match=message):
        command([str(run), "--output", str(tmp_path / output)])
    assert contents() == before


@pytest.mark.parametrize("command", [report, export])
def test_a_missing_run_is_named(tmp_path, command):
    with pytest.raises(InputError, match="typo does not exist"):
        command([str(tmp_path / "typo"), "--output", str(tmp_path / "out.jsonl")])
