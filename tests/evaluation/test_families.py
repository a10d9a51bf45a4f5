"""A wrapper around a text model is scored with its adapter, and what did not load whole is never scored."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from transformers import AutoModelForCausalLM

from clpo_trl._errors import InputError
from clpo_trl._evaluation.sampling import placement
from tests.evaluation.outputs import completions, results
from tests.evaluation.test_adapters import GREEDY, on_a_gpu  # noqa: F401 - a fixture
from tests.families import WRAPPERS, adapted, edit_tensors, one_short, renamed, save_family
from tests.tiny import tiny_tokenizer

pytestmark = pytest.mark.usefixtures("on_a_gpu")
BACKENDS = [("--backend", "transformers", "--dtype", "float32"), ("--backend", "vllm")]


def one_more(tensors):
    name = min(tensors)
    return tensors | {name.replace("layers.0", "layers.9"): tensors[name].clone()}


def narrower(tensors):
    name = max(name for name in tensors if "q_proj" in name)
    return tensors | {name: tensors[name][:1]}


@pytest.mark.parametrize(
    ("wrapper", "trained"),
    [(WRAPPERS[0], WRAPPERS[0]), (WRAPPERS[0], "Qwen3_5ForCausalLM"), (WRAPPERS[1], WRAPPERS[1])],
)
def test_an_adapter_in_a_wrapper_is_applied(wrapper, trained, run_eval, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "adapter_obstacle", lambda *_: "It is of a wrapper.")  # as vLLM would say
    base = save_family(tmp_path / "base", wrapper)
    model = adapted(getattr(transformers, trained).from_pretrained(base))
    model.save_pretrained(tmp_path / "adapter")
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    tiny_tokenizer().save_pretrained(tmp_path / "merged")
    expected = completions(run_eval(*GREEDY, *BACKENDS[0], "--model", tmp_path / "merged"))
    assert expected != completions(run_eval(*GREEDY, *BACKENDS[0], "--model", base, folder="of_base"))
    for backend in BACKENDS:
        folder = run_eval(*GREEDY, *backend, "--model", tmp_path / "adapter", folder=backend[1])
        assert completions(folder) == expected
    assert results(folder)["settings"]["adapter"] == "merged"


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda words: words[1])
@pytest.mark.parametrize(
    ("part", "damage", "cause"),
    [
        ("tiny", renamed, "lacks 25 of .* It has actor.lm_head.weight"),
        ("tiny", one_short, "lacks 1 of .*layers.1.self_attn.q_proj.weight"),
        ("tiny", narrower, "another shape, such as model.layers.1.self_attn.q_proj.weight"),
        ("adapter", renamed, "missing adapter keys"),
        ("adapter", one_short, "missing adapter keys.*layers.1.self_attn.q_proj.lora_B"),
        ("adapter", one_more, "unexpected adapter keys.*layers.9"),
        ("adapter", narrower, "size mismatch"),
    ],
)
def test_what_did_not_load_whole_is_never_scored(
    part, damage, cause, backend, run_eval, request, tmp_path, monkeypatch
):
    folder = edit_tensors(shutil.copytree(request.getfixturevalue(part), tmp_path / "model"), damage)
    monkeypatch.setattr(placement, "_obstacle", lambda *_: None)
    # Like vLLM, this engine would notice nothing.
    monkeypatch.setattr("clpo_trl._evaluation.sampling.draw.generate_in_workers", lambda *_: pytest.fail("it sampled"))
    with pytest.raises(InputError, match=cause):
        run_eval("--model", folder, *backend)
    assert not any('"completion"' in path.read_text() for path in (tmp_path / "out").glob("*.json*"))


def test_an_adapter_whose_changed_base_cannot_be_made_again_is_refused(tiny, run_eval, tmp_path):
    adapted(AutoModelForCausalLM.from_pretrained(tiny), init_lora_weights="pissa_niter_2").save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"pissa_niter_2 .* path_initial_model_for_weight_conversion"):
        run_eval("--model", tmp_path)


@pytest.mark.parametrize("architectures", [None, ["Qwen3Model"], ["WithValueHead"]])
def test_a_config_that_names_no_class_to_generate_with_is_read_as_a_causal_model(
    architectures, tiny, run_eval, tmp_path
):
    path = Path(shutil.copytree(tiny, tmp_path / "model"), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"architectures": architectures}))
    assert completions(run_eval(*GREEDY, "--model", path.parent)) == completions(run_eval(*GREEDY, folder="named"))
