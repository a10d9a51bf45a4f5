import pytest

from tests.rig.hub import StandInHub


@pytest.fixture(scope="session")
def one_hub():
    """A process reads the Hub's address with its imports, so each new one would need a new warm Python."""
    with StandInHub(None) as stand_in:
        yield stand_in


@pytest.fixture
def hub(one_hub, tmp_path):
    one_hub.start_afresh(tmp_path / "hub")
    return one_hub
