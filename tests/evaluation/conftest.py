import json

import pytest

from clpo_trl._commands.eval import main


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def adapter(tiny, tmp_path_factory):
    """A LoRA adapter that changes the tiny model, saved without a tokenizer."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    folder = tmp_path_factory.mktemp("adapter")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = LoraConfig(r=4, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
        get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def write_rows(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    return write


@pytest.fixture
def sums(write_rows):
    """Problems of unequal length, so that a batch is padded."""
    return write_rows("sums.jsonl", [{"problem": f"What is {10**n} + 1?", "answer": 10**n + 1} for n in range(3)])


@pytest.fixture
def run_eval(tmp_path, tiny, sums):
    """Runs the command in this process, and returns its folder. Later options override the ones given here."""

    def run(*options, folder="out", benchmarks=None):
        usual = ["--model", tiny, "--backend", "transformers", "-n", "2", "--max_completion_length", "8"]
        where = ["--benchmarks", *(benchmarks or [sums]), "--output_dir", str(tmp_path / folder)]
        main([*usual, *where, *map(str, options)])
        return tmp_path / folder

    return run
