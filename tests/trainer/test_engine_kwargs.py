"""The arguments with which a colocated engine starts. `tests/distributed/test_levers.py` has the real engine."""

import re
from unittest.mock import MagicMock

import pytest
from peft import LoraConfig
from trl.generation import vllm_generation

from clpo_trl import CLPOConfig, InputError
from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import parse_options
from clpo_trl._runs.settings import On, changes_between, of_config
from tests.families import family
from tests.rig import requires_vllm
from tests.scripted import MIXED, scripted_trainer, settings
from tests.tiny import tiny_tokenizer

FP8 = {"kv_cache_dtype": "fp8"}


def config(folder, kwargs, **options):
    return CLPOConfig(**settings(folder, **{"use_vllm": True, "vllm_engine_kwargs": kwargs} | options))


@pytest.fixture
def started(tiny_model, tmp_path, monkeypatch):
    def engine(**options):
        llm = MagicMock(options=options)
        llm.llm_engine.model_config.max_model_len = 4096
        return llm

    monkeypatch.setattr("os.environ", dict(vllm_generation.os.environ))  # TRL sets the ranks there
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_generation, "LLM", engine, raising=False)
    return lambda model=tiny_model, **options: (
        scripted_trainer(model, tmp_path, use_vllm=True, **options).vllm_generation.llm.options
    )


def test_vllm_chooses_the_number_of_sequences(started):
    assert started()["max_num_seqs"] is None


def test_the_users_arguments_come_last(started):
    given = FP8 | {"max_num_seqs": 7, "max_num_batched_tokens": 99}
    assert started(vllm_engine_kwargs=given).items() >= (given | {"logprobs_mode": "processed_logprobs"}).items()


def test_a_recurrent_model_keeps_its_share_of_a_batch(started):
    model, _ = family("Lfm2ForCausalLM", layer_types=["conv", "full_attention"])
    assert started(model, beta=0.0, trainer={"processing_class": tiny_tokenizer()})["max_num_seqs"] == 32


@pytest.mark.slow
@requires_vllm
@pytest.mark.parametrize(("problems", "sequences", "tokens"), [(128, 1024, 4096), (2048, 8192, 8192)])
def test_an_h100_takes_the_larger_of_its_default_and_the_share(started, monkeypatch, problems, sequences, tokens):
    card = MagicMock(get_device_total_memory=lambda: 80 * 2**30, get_device_name=lambda: "NVIDIA H100")
    card.is_cpu = card.is_tpu = card.is_device_capability = lambda *_: False
    monkeypatch.setattr("vllm.engine.arg_utils.current_platform", card)
    options = started(script={f"{n}{question}": None for n in range(problems // 8) for question in MIXED})
    assert (options["max_num_seqs"], options["max_num_batched_tokens"]) == (sequences, tokens)


def test_a_recipe_a_flag_and_python_give_the_same_mapping(tmp_path):
    (recipe := tmp_path / "r.yaml").write_text("extends: demo/clpo\nvllm_engine_kwargs: {kv_cache_dtype: fp8}\n")

    def parsed(*flags):
        words = ["--config", str(recipe), "--use_vllm", "true", "--output_dir", str(tmp_path / "run"), *flags]
        return parse_options("check", "", read_flags(words), dry_run=True).config.vllm_engine_kwargs

    assert parsed() == config(tmp_path, '{"kv_cache_dtype": "fp8"}').vllm_engine_kwargs == FP8
    assert parsed("--vllm_engine_kwargs", '{"max_num_seqs": 8}') == {"max_num_seqs": 8}
    assert parsed("--use_vllm", "false", "--vllm_engine_kwargs", "{}") is None


@pytest.mark.parametrize(
    ("kwargs", "options", "message"),
    [
        ("fp8", {}, "must be a mapping"),
        (["kv_cache_dtype"], {}, "must be a mapping"),
        (FP8, {"use_vllm": False}, "needs use_vllm"),
        (FP8, {"vllm_mode": "server"}, "A server takes flags"),
        ({"max_model_len": 9}, {}, "Use vllm_max_model_length."),
        ({"quantization": "fp8"}, {}, "new weights would not be quantised"),
        ({"logprobs_mode": "raw_logprobs"}, {}, "cannot hold logprobs_mode. The run sets it"),
        ({"hf_token": "hunter2"}, {}, "HF_TOKEN"),
    ],
)
def test_bad_input_is_refused(tmp_path, kwargs, options, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        config(tmp_path, kwargs, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
@requires_vllm
def test_what_vllm_or_an_adapter_would_not_take_is_refused_before_the_model_loads(tmp_path):
    with pytest.raises(InputError, match=r"no option 'kv_cache_type'\. Did you mean kv_cache_dtype"):
        config(tmp_path, {"kv_cache_type": "fp8"})
    with pytest.raises(InputError, match="no kv_cache_dtype 'fp9'"):
        config(tmp_path, {"kv_cache_dtype": "fp9"})
    options = {"use_vllm": True, "vllm_engine_kwargs": {"dtype": "float16"}}
    with pytest.raises(InputError, match="With LoRA, vllm_engine_kwargs cannot hold dtype"):
        scripted_trainer(str(tmp_path / "no such model"), tmp_path, trainer={"peft_config": LoraConfig()}, **options)


def test_a_change_bears_on_the_course_the_method_and_the_scores(tmp_path):
    unset, empty, fp8 = (of_config(config(tmp_path, kwargs)) for kwargs in (None, {}, FP8))
    assert unset == empty
    assert changes_between(unset, fp8, On.LEARNING | On.SCORES) == {"vllm_engine_kwargs": (None, FP8)}
