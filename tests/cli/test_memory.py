"""What `clpo check` says of memory."""

import re
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, Qwen3Config, Qwen3ForCausalLM

from benchmarks import memory
from tests.cli import clpo, small_run
from tests.tiny import save_shape_of_qwen3, save_tiny_judge, tiny_tokenizer

ONE = ["--num_processes", 1]
ALL_WEIGHTS = ["--use_peft", "false", "--dtype", "float32"]


def resident(out):
    return float(re.search(r"^  one GPU +(\S+)", out, re.M)[1])


def test_the_lora_recipe_fits_one_gpu(check):
    code, out, err = check("--num_processes", 1, recipe="qwen3-8b/lora")
    assert "out of memory" not in err
    assert code == 0 and "one GPU" in out and "does not fit" not in out and "87,293,952 trained" in out


@pytest.mark.parametrize(("flag", "bytes_each"), [("--load_in_4bit", 0.5625), ("--load_in_8bit", 1)])
def test_a_quantised_base_is_counted_at_its_size(check, monkeypatch, flag, bytes_each):
    monkeypatch.setattr("clpo_trl._commands.preflight.find_spec", lambda name: name == "bitsandbytes" or None)
    plain, quantised = (
        float(re.search(r"^  one GPU +(\S+)", check("--num_processes", 1, *more, recipe="qwen3-8b/lora")[1], re.M)[1])
        for more in ([], [flag, "--use_vllm", "false", "--max_completion_length", 512])
    )
    assert plain - quantised == pytest.approx(6.946e9 * (2 - bytes_each) / 2**30, abs=0.1)  # the layers' weights


def test_the_host_holds_fp32_copies_where_bf16_would_change_the_result(check):
    assert "takes 61 GB of the host's memory" in check("--sync_ref_model")[1]


@pytest.fixture
def small(check, tmp_path):
    def run(size, recipe, *flags):
        shape = save_shape_of_qwen3(tmp_path / size, size)
        judge = ["--entailment_model", save_tiny_judge(tmp_path / "judge")]
        return check(*ONE, "--model_name_or_path", shape, "--validation_size", 8, *judge, *flags, recipe=recipe)

    return run


@pytest.mark.parametrize(
    ("size", "recipe", "card"),  # what a T4 and an L4 really have
    [("0.6B", "qwen3-0.6b/clpo", 14.5), ("1.7B", "qwen3-1.7b/clpo", 22), ("8B", "qwen3-8b/qlora", 22)],
)
def test_each_recipe_for_one_gpu_fits_its_card_with_its_longest_prompt(small, tmp_path, size, recipe, card):
    longest = {"0.6B": 320, "1.7B": 1024, "8B": 384}[size] - 150  # a token for each byte, and the instruction
    rows = [f"What is {n} + 1000?{' Go.' * (longest // 4)},{n + 1000}" for n in range(40)]
    (data := tmp_path / "long.csv").write_text("\n".join(["problem,answer", *rows]))
    code, out, err = small(size, recipe, "--gpu_memory", card, "--dataset_name", data)
    assert code == 0 and f"of {card}," in out and "near the limit" not in out, out + err
    assert 0.3 < float(re.search(r"an estimate: (\S+) hours", out)[1]) < 6


@pytest.mark.parametrize(("optim", "bytes_each"), [("sgd", 0), ("adafactor", 0), ("lion_32bit", 4), ("adamw_8bit", 2)])
def test_the_optimizer_in_use_is_counted(small, optim, bytes_each):
    adamw, other = (small("1.7B", "qwen3-1.7b/clpo", *ALL_WEIGHTS, *more)[1] for more in ([], ["--optim", optim]))
    embedding = 151936 * 2048 * 6 * ("8bit" in optim)  # whose state stays in fp32
    assert resident(adamw) - resident(other) == pytest.approx(
        (1_720_574_976 * (8 - bytes_each) - embedding) / 2**30, abs=0.1
    )


def test_the_card_is_the_flags_or_the_machines_or_of_80(check, monkeypatch):
    assert "of 80," in check()[1]
    card = SimpleNamespace(
        is_available=lambda: True, get_device_properties=lambda _: SimpleNamespace(total_memory=2**37)
    )
    monkeypatch.setattr("clpo_trl._commands.fit.torch", SimpleNamespace(cuda=card))
    assert "of 128," in check()[1] and "of 94," in check("--gpu_memory", 94)[1]
    for wrong in (0, -8, "nan", 24576):
        code, _, err = check("--gpu_memory", wrong)
        assert code == 2 and "one card's memory in GB" in err


@pytest.mark.parametrize(
    ("size", "recipe", "flags", "advice"),
    [
        ("8B", "qwen3-8b/clpo", ["--num_processes", 8, "--accelerate_config", "ddp"], "--accelerate_config fsdp2"),
        (
            "8B",
            "qwen3-8b/clpo",
            ["--num_processes", 8, "--vllm_gpu_memory_utilization", 0.22],
            "--vllm_gpu_memory_utilization 0.65",
        ),
        (
            "8B",
            "qwen3-8b/clpo",
            ["--num_processes", 2, "--gradient_accumulation_steps", 16],
            "--use_peft true --dtype bfloat16",
        ),
        ("8B", "qwen3-8b/lora", ["--gpu_memory", 24], "--load_in_4bit true --use_vllm false"),
        ("1.7B", "qwen3-1.7b/clpo", ["--gpu_memory", 24, *ALL_WEIGHTS], "--use_peft true --dtype bfloat16"),
        ("8B", "qwen3-8b/dapo", ["--num_processes", 8, "--gpu_memory", 16], "--load_in_4bit true"),
        ("1.7B", "qwen3-1.7b/clpo", ["--gpu_memory", 8], "--use_vllm false --generation_batch_size 8"),
        (
            "0.6B",
            "qwen3-0.6b/clpo",
            [
                "--gpu_memory",
                15,
                "--activation_checkpointing",
                "false",
                "--per_device_train_batch_size",
                32,
                "--gradient_accumulation_steps",
                1,
            ],
            "--per_device_train_batch_size 8 --gradient_accumulation_steps 4",
        ),
    ],
    ids=str,
)
def test_a_run_that_cannot_fit_exits_with_2_and_the_change_that_it_names_fits(small, size, recipe, flags, advice):
    code, out, err = small(size, recipe, *flags)
    change = re.search(r"The smallest change that would make it fit: (.*)", err)[1]
    assert code == 2 and "passes" not in out and advice in change
    code, out, err = small(size, recipe, *flags, *change.split())
    assert code == 0 and "The recipe passes" in out, err


def test_where_no_change_helps_it_says_so(check):
    code, _, err = check(*ONE, "--gpu_memory", 6, recipe="qwen3-8b/qlora")
    assert code == 2 and "No change of options" in err


@pytest.mark.parametrize(
    ("size", "recipe", "flags"),
    [
        ("8B", "qwen3-8b/fast", ["--num_processes", 8, "--gpu_memory", 16]),  # which cannot do without vLLM
        ("1.7B", "qwen3-1.7b/clpo", ["--gpu_memory", 24, *ALL_WEIGHTS, "--sync_ref_model"]),  # or use LoRA
    ],
    ids=str,
)
def test_it_names_no_change_that_another_option_rules_out(small, size, recipe, flags):
    code, _, err = small(size, recipe, *flags)
    assert code == 2 and "No change of options" in err


@pytest.fixture
def unset(check, tmp_path):
    """With a recipe of these lines alone."""

    def run(model, *flags, lines="seed: 1"):
        (recipe := tmp_path / "unset.yaml").write_text(lines)
        return check(*ONE, "--model_name_or_path", model, *flags, recipe=recipe)

    return run


@pytest.fixture
def family(tmp_path):
    def save(name, **sizes):
        AutoConfig.for_model(name, **sizes).save_pretrained(tmp_path / name)
        tiny_tokenizer().save_pretrained(tmp_path / name)
        return tmp_path / name

    return save


def test_a_run_with_steps_per_generation_is_not_given_a_batch_size_too(unset, tmp_path):
    words = [save_shape_of_qwen3(tmp_path / "small", "0.6B"), "--gpu_memory", 24, "--max_completion_length", 4096]
    words += ["--steps_per_generation", 8]
    change = re.search(r"would make it fit: (.*)", unset(*words)[2])[1]
    assert "--generation_batch_size" not in change and unset(*words, *change.split())[0] == 0


def test_lora_is_advised_with_its_layers_and_experts_are_not_quantised(unset, family):
    code, _, err = unset(model := family("gpt_oss", num_hidden_layers=2), "--gpu_memory", 40)
    change = re.search(r"would make it fit: (.*)", err)[1].split()
    (passed, plain, _), quantised = (
        unset(model, "--gpu_memory", 40, *change, *more) for more in ([], ["--load_in_4bit"])
    )
    assert (code, passed) == (2, 0) and resident(plain) - resident(quantised[1]) < 0.2 < 12 < resident(plain)


def test_lora_is_advised_with_no_dropout_where_it_reaches_experts(unset, family):
    words = [family("qwen3_moe"), "--gpu_memory", 80]
    assert unset(*words, *re.search(r"would make it fit: (.*)", unset(*words)[2])[1].split())[0] == 0


@pytest.mark.parametrize("name", ["gemma3n_text", "gemma4_text"])
def test_a_model_whose_layers_differ_is_counted(unset, family, name):
    code, out, _ = unset(family(name), "--gpu_memory", 141)
    assert code == 0 and resident(out) > 10


def test_what_cannot_be_trained_is_refused(unset, family, shape_of_qwen3_8b):
    assert "Only a causal language model" in unset(family("t5"))[2]
    assert "Pass --use_peft true" in unset(shape_of_qwen3_8b, "--load_in_4bit")[2]


@pytest.mark.parametrize(
    "lines",
    [
        "max_completion_length: 4096\nsteps_per_generation: 8\nchat_template_kwargs: {enable_thinking: false}",
        "max_completion_length: null\nchat_template_kwargs: {enable_thinking: false}",
        "optim: paged_adamw_32bit\nmax_completion_length: 1400",
    ],
)
def test_a_run_that_fails_only_at_worst_is_warned_and_passes(unset, tmp_path, lines):
    card = 11 if "paged" in lines else 24
    code, out, err = unset(save_shape_of_qwen3(tmp_path / "small", "0.6B"), "--gpu_memory", card, lines=lines)
    assert code == 0 and "may not fit" in out and "does not fit" not in out, err
    assert "At worst" in err and "would make it fit: --" in err


def test_quantisation_in_model_init_kwargs_is_counted(unset, shape_of_qwen3_8b):
    lines = "model_init_kwargs: {quantization_config: {load_in_4bit: true}}"
    words = [shape_of_qwen3_8b, "--gpu_memory", 16, "--use_peft", "--dtype", "bfloat16"]
    assert resident(unset(*words, lines=lines)[1]) == resident(unset(*words, "--load_in_4bit")[1]) < 7


def test_a_back_end_that_may_offload_is_only_warned(check, tmp_path):
    (own := tmp_path / "own.yaml").write_text("distributed_type: DEEPSPEED\nnum_processes: 8")
    code, _, err = check("--accelerate_config", own, "--gpu_memory", 16)
    assert code == 0 and "does not fit in 16" in err and "offloads is not counted" in err
    fsdp2 = ["--accelerate_config", "fsdp2", "--gpu_memory", 16, "--fsdp_offload_params"]
    assert (check(*fsdp2, "true")[0], check(*fsdp2, "false")[0]) == (0, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num_processes", 4, "--gradient_accumulation_steps", 8], "about 81 GB with FSDP2, so a card of 80 GB"),
        (["--vllm_gpu_memory_utilization", 0.65], "about 75 GB with ZeRO-3"),
    ],
)
def test_it_warns_when_memory_is_short(check, flags, message):
    code, _, err = check(*flags)
    assert code == 0 and message in err


def test_a_run_on_the_cpu_gets_no_gpu_hours(capsys, tiny_model, tmp_path):
    words = ["check", *small_run(tiny_model, tmp_path)]
    for more in ([], ["--use_cpu", "--gpu_memory", 24]):
        code, out, _ = clpo(capsys, *words, *more)
        assert code == 0 and "Memory on the CPU" in out and "H100" not in out
    assert "H100" in clpo(capsys, *words, "--gpu_memory", 24)[1]


@pytest.fixture(scope="module")
def middling_model(tmp_path_factory):
    """Large enough that its weights, and not the head's fixed tile, are most of a run's memory."""
    folder, tokenizer = tmp_path_factory.mktemp("middling"), tiny_tokenizer()
    sizes = {"vocab_size": 2048, "hidden_size": 384, "intermediate_size": 1152, "num_hidden_layers": 4, "head_dim": 64}
    config = Qwen3Config(**sizes, num_attention_heads=6, num_key_value_heads=2, eos_token_id=tokenizer.eos_token_id)
    torch.manual_seed(0)
    Qwen3ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(name, marks=[pytest.mark.rig("bitsandbytes")] * (name in memory.NEED_BITSANDBYTES))
        for name in memory.CASES
    ],
)
def test_the_count_is_within_15_percent_of_the_live_tensors(middling_model, case):
    live, counted = memory.measure(memory.CASES[case] | {"model_name_or_path": middling_model})
    assert counted == pytest.approx(live, rel=0.15)
