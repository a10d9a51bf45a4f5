"""Train on a task from reasoning-gym, with that task's own reward. It needs `pip install reasoning-gym`.

python examples/reasoning_gym_task.py [MODEL] [STEPS] [TASK]
"""

import sys
from typing import Any

import reasoning_gym
from datasets import Dataset

from clpo_trl import CLPOConfig, CLPOTrainer


def main(model: str = "Qwen/Qwen3-0.6B", steps: str = "20", task: str = "word_sorting") -> None:
    entries = reasoning_gym.create_dataset(task, size=500, seed=0)
    rows = [
        {
            "prompt": [{"role": "user", "content": f"{entry['question'].strip()}\n\nReply with the answer alone."}],
            "problem": entry["question"].strip(),
            "solution": entry["answer"],
            "index": index,
        }
        for index, entry in enumerate(entries)
    ]

    def task_reward(completions: list[Any], index: list[int], **kwargs: Any) -> list[float]:
        """A rewrite keeps its original's other columns, so `index` still finds the entry that grades it."""
        replies = [messages[0]["content"].strip(" .\n") for messages in completions]
        return [entries.score_answer(reply, entries[i]) for reply, i in zip(replies, index, strict=True)]

    config = CLPOConfig(
        output_dir=f"runs/{task}",
        max_steps=int(steps),
        max_completion_length=48,
        rewrite_max_completion_length=160,
        chat_template_kwargs={"enable_thinking": False},
        accuracy_threshold=1.0,  # The reward gives partial credit, and only full marks count as solved.
    )
    trainer = CLPOTrainer(model, task_reward, config, Dataset.from_list(rows))
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
