"""Only our own verifier's limits may drop a problem from a run."""

from types import SimpleNamespace

import pytest

from clpo_trl._data import DataOptions
from clpo_trl._jobs.problems import prepare_problems


class Tokenizer:
    chat_template = None

    def __call__(self, texts, **_):
        return {"input_ids": texts}


@pytest.mark.parametrize(("name", "kept"), [("math_reward", 1), ("clpo_trl.math_reward", 1), ("my.math_reward", 2)])
def test_a_gold_that_math_reward_cannot_read_is_kept_for_another_function(write, name, kept):
    path = write([{"problem": "One?", "answer": 1}, {"problem": "Two?", "answer": "$$"}])
    options = SimpleNamespace(
        data=DataOptions(str(path)),
        run=SimpleNamespace(reward_funcs=[name], drop_benchmark_overlap=False, validation_size=0),
        config=SimpleNamespace(chat_template_kwargs=None, _problems_per_rollout=1),
    )
    assert len(prepare_problems(options, Tokenizer(), report_overlap=False).train) == kept
