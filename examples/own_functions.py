"""A task that is not maths, with its own reward, its own rewriter and a check on each rewrite.

python examples/own_functions.py [MODEL] [STEPS]
"""

import sys
from typing import Any

from datasets import Dataset

from clpo_trl import CLPOConfig, CLPOTrainer

WORDS = ["stream", "garden", "pillow", "candle", "market", "silver", "forest", "window"]


def is_reversed(completions: list[Any], solution: list[str], **kwargs: Any) -> list[float]:
    """A reward function gets each column of the data set by its name. A reward above 0 counts as right."""
    replies = [messages[0]["content"].strip(" .\n").lower() for messages in completions]
    return [float(reply == gold) for reply, gold in zip(replies, solution, strict=True)]


def spell_out(questions: list[str], difficulties: list[str], **kwargs: Any) -> list[str | None]:
    """Make a hard problem easier by separating its letters. None leaves a problem as it is."""
    return [
        f"{question} Its letters are {', '.join(question.split('`')[1])}." if difficulty == "hard" else None
        for question, difficulty in zip(questions, difficulties, strict=True)
    ]


def keeps_the_word(question: str, rewrite: str, **kwargs: Any) -> bool:
    return question.split("`")[1] in rewrite


def main(model: str = "Qwen/Qwen3-0.6B", steps: str = "20") -> None:
    questions = [f"Write the word `{word}` backwards." for word in WORDS]
    prompts = [[{"role": "user", "content": f"{question}\nReply with one word."}] for question in questions]
    data = Dataset.from_dict({"prompt": prompts, "problem": questions, "solution": [word[::-1] for word in WORDS]})
    config = CLPOConfig(
        output_dir="runs/backwards",
        max_steps=int(steps),
        max_completion_length=16,
        chat_template_kwargs={"enable_thinking": False},
    )
    trainer = CLPOTrainer(model, is_reversed, config, data, rewrite_func=spell_out, rewrite_checks=[keeps_the_word])
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
