import pytest
from huggingface_hub import HfApi

from tests.cli import clpo, small_run
from tests.rig.hub import StandInHub


@pytest.fixture
def train(capsys, tiny_model, tmp_path):
    return lambda *flags, **changes: clpo(capsys, "train", *small_run(tiny_model, tmp_path / "run", **changes), *flags)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with StandInHub(tmp_path / "hub") as stand_in:
        api = HfApi(endpoint=stand_in.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", stand_in.url)
        files = stand_in.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("transformers.trainer.hf_api", lambda: api)
        yield stand_in
