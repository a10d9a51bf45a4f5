import gc
import os
from functools import cache
from importlib.util import find_spec

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")  # TRL imports both


def pytest_configure(config):
    if config.getoption("markexpr") != "gpu":  # the other tests are written for the CPU
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # vLLM would take an empty list for GPUs that come later


def pytest_collection_finish():
    gc.set_threshold(100_000)
    gc.freeze()  # the Trainer collects garbage at each start, and would walk through all that has been imported


def pytest_runtest_setup(item):
    for mark in item.iter_markers("rig"):
        # `make test-all` sets the variable, so that there a broken install fails rather than skips.
        if find_spec(mark.args[0]) is None and not os.environ.get("CLPO_TEST_ALL"):
            pytest.skip(f"{mark.args[0]} is not installed; make test-all installs it")


@pytest.fixture(scope="session", autouse=True)
def no_real_state(tmp_path_factory):
    """A run notes there which reward functions its folder may name."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def no_real_hub(request, monkeypatch):
    """A run looks for the benchmarks on the Hub. Only the slow tests, which download models, may reach it."""
    from clpo_trl import _hub as hub

    def answers(endpoint, real=hub._answers.__wrapped__):
        return "127.0.0.1" in endpoint and real(endpoint)

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(hub, "_answers", cache(answers))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def terse_model(tmp_path_factory):
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("terse"), terse=True)


@pytest.fixture
def plain_passes(monkeypatch):
    """The tests' completions are short, so their rows would otherwise share their prompts in most passes."""
    monkeypatch.setattr("clpo_trl._training.updates.sharing_span", lambda *models: 0)


@pytest.fixture(params=["plain", "trees"])
def either_passes(request):
    if request.param == "plain":
        request.getfixturevalue("plain_passes")
