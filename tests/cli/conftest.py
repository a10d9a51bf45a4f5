import json

import pytest
from huggingface_hub import HfApi

from tests.cli import clpo, small_run
from tests.rig.hub import StandInHub
from tests.tiny import save_shape_of_qwen3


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


@pytest.fixture(scope="module")
def shape_of_qwen3_8b(tmp_path_factory):
    return save_shape_of_qwen3(tmp_path_factory.mktemp("shape"))


@pytest.fixture
def check(capsys, shape_of_qwen3_8b, tmp_path, monkeypatch):
    monkeypatch.setattr("clpo_trl._commands.preflight.is_in_reach", lambda: True)
    monkeypatch.setattr("clpo_trl._commands.preflight.get_token", lambda: None)
    monkeypatch.setattr("clpo_trl._commands.preflight.find_spec", lambda name: None)
    data, benchmark = tmp_path / "data.jsonl", tmp_path / "benchmark.jsonl"
    rows = [
        json.dumps({"problem": f"What is the sum of the numbers {n} and 1000?", "answer": n + 1000}) for n in range(100)
    ]
    data.write_text("\n".join(rows))
    benchmark.write_text("\n".join(rows[10:13]))

    def run(*flags, command="check", recipe="qwen3-8b/clpo"):
        sources = ["--model_name_or_path", shape_of_qwen3_8b, "--dataset_name", data, "--benchmarks", benchmark]
        layout = ["--num_processes", 8] if command == "check" else []
        return clpo(capsys, command, "--config", recipe, *sources, "--output_dir", tmp_path / "out", *layout, *flags)

    return run
