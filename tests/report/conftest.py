import pytest

from clpo_trl._commands.runs import report as main
from tests.report.browser import chromium, open_report  # noqa: F401


@pytest.fixture
def report(tmp_path):
    """The text that `clpo report` writes."""

    def run(*words, suffix=".html"):
        main([*map(str, words), "--output", str(tmp_path / f"page{suffix}")])
        return (tmp_path / f"page{suffix}").read_text(encoding="utf-8")

    return run
