import gc
import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def pytest_configure(config):
    if config.getoption("markexpr") != "gpu":  # the other tests are written for the CPU
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # vLLM would take an empty list for GPUs that come later


def pytest_collection_finish():
    gc.freeze()  # the Trainer collects garbage at each start, and would walk through all that has been imported


def pytest_runtest_setup(item):
    for mark in item.iter_markers("rig"):
        # `make test-all` sets the variable, so that there a broken install fails rather than skips.
        if find_spec(mark.args[0]) is None and not os.environ.get("CLPO_TEST_ALL"):
            pytest.skip(f"{mark.args[0]} is not installed; make test-all installs it")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def terse_model(tmp_path_factory):
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("terse"), terse=True)
