import shutil
import sys

import pytest

from tests.released import STORED


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    """Work in a copy of `stored/`, whose paths are all relative."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    monkeypatch.setattr(sys, "path", [*sys.path])  # the command adds the working folder
