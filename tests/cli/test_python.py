"""What the command can do, Python can."""

import pytest

import clpo_trl
from clpo_trl._runs.log import read_records
from tests.rewards import coin, politely


@pytest.fixture
def options(tiny_model, tmp_path):
    sizes = {"max_steps": 2, "generation_batch_size": 16, "gradient_accumulation_steps": 4, "max_completion_length": 3}
    functions = {"reward_funcs": [coin], "rewrite_func": politely}
    return {"model_name_or_path": tiny_model, "output_dir": tmp_path / "python", "bf16": False} | sizes | functions


def test_train_leaves_the_folder_that_the_command_leaves(train, options, tmp_path):
    assert train("--chat_template_kwargs", '{"enable_thinking": false}')[0] == 0
    clpo_trl.train("demo/clpo", **options, chat_template_kwargs={"enable_thinking": False})
    command, python = tmp_path / "run", tmp_path / "python"
    assert {path.name for path in python.iterdir()} == {path.name for path in command.iterdir()}
    for name in ("model.safetensors", "clpo_settings.json"):
        assert (python / name).read_bytes() == (command / name).read_bytes()
    assert next(read_records(python / "_run_log.jsonl"))["settings"]["reward_funcs"] == ["tests.rewards.coin"]
    with pytest.raises(clpo_trl.InputError, match="holds a finished run"):
        clpo_trl.train("demo/clpo", **options)


def test_check_returns_its_text_and_writes_nothing(options, tmp_path):
    (benchmark := tmp_path / "benchmark.jsonl").write_text('{"problem": "What is 1 + 1?", "answer": 2}')
    options |= {"benchmarks": [benchmark], "gradient_accumulation_steps": 2}
    text = clpo_trl.check("demo/clpo", **options, num_processes=2)
    assert "2 process(es)" in text and "The recipe passes" in text and not options["output_dir"].exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"max_step": 1}, "Did you mean max_steps"), ({"reward_funcs": [lambda **kwargs: 0]}, "cannot import")],
)
def test_bad_input_raises_input_error(options, change, message):
    with pytest.raises(clpo_trl.InputError, match=message):
        clpo_trl.train("demo/clpo", **options | change)
