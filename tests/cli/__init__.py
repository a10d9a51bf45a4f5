"""Run the command in this process."""

import warnings

from clpo_trl._commands.main import main

TEACHER = ["--teacher_model", "big", "--teacher_base_url", "http://127.0.0.1:9/v1"]
"""For commands that only parse."""
SAVING = {"save_strategy": "steps", "save_steps": 1}


def clpo(capsys, *words):
    """The exit code, the output and the errors."""
    code = 0
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        try:
            main([str(word) for word in words])
        except SystemExit as exit:
            code = exit.code
    return (code, *capsys.readouterr())


def small_run(model, folder, **changes):
    """The demo recipe's flags for two quick rollouts of a random model."""
    options = {
        "config": "demo/clpo",
        "model_name_or_path": model,
        "output_dir": folder,
        "reward_funcs": "tests.rewards.coin",
        "rewrite_func": "tests.rewards.politely",
        "max_steps": 2,
        "generation_batch_size": 16,
        "gradient_accumulation_steps": 4,
        "max_completion_length": 3,
        "bf16": False,
    } | changes
    return [word for name, value in options.items() if value is not None for word in (f"--{name}", value)]
