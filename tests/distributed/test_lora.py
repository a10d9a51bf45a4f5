"""The real engine samples from the whole of a small adapter on a bfloat16 base. Merged, it would show 1% or less."""

import json
import tempfile

import pytest

from tests.distributed.launched_lora import save_wide_model
from tests.rig import accelerate, requires_deepspeed, requires_vllm, run

pytestmark = [pytest.mark.slow, requires_vllm]

WHOLE = pytest.approx([1, 1, 1], abs=0.05)


def measured(backend, cases, folder):
    (folder / "temporary").mkdir()
    script = ["-m", "tests.distributed.launched_lora", folder, json.dumps(cases)]
    env = {"TMPDIR": str(folder / "temporary"), "VLLM_RPC_BASE_PATH": tempfile.gettempdir()}  # a socket's path is short
    run(accelerate(backend, 2, *script), folder / "log", **env)
    assert not list(folder.rglob("adapter_*"))
    return json.loads((folder / "result.json").read_text())


def test_under_fsdp2_a_users_adapter_goes_unmerged_and_dora_to_a_float32_engine(tmp_path):
    usual = {"source": save_wide_model(tmp_path / "model"), "bf16": True, "vllm_enable_sleep_mode": True}
    usual["vllm_tensor_parallel_size"] = 2
    cases = {
        "plain": usual | {"as_object": True},
        "dora": usual | {"lora": {"use_dora": True}},  # which, merged in bfloat16, shows 70 to 90%
    }
    plain, dora = measured("fsdp2", cases, tmp_path).values()
    assert (plain["backend"], plain["adapters"]) == ("FSDP", ["default", "ref"])
    assert plain["shares"] == WHOLE and dora["shares"] == WHOLE
    assert [any("runs in float32" in text for text in case["warnings"]) for case in (plain, dora)] == [False, True]


@requires_deepspeed
def test_under_zero3_with_a_model_that_vllm_loads_by_its_parameters_names(tmp_path):
    shape = {"layer_types": ["attention"], "num_local_experts": 0, "num_experts_per_tok": 0, "num_attention_heads": 16}
    shape |= {"shared_intermediate_size": 128, "position_embedding_type": "rope", "attention_multiplier": 0.125}
    source = save_wide_model(tmp_path / "model", "granitemoehybrid", **shape)
    case = {"source": source, "bf16": True, "lora": {"target_modules": ["v_proj", "o_proj"]}}
    result = measured("zero3", {"plain": case}, tmp_path)["plain"]
    assert result["backend"] == "DEEPSPEED" and result["shares"] == WHOLE
