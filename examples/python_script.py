"""A `GRPOTrainer` script with two class names changed.

python examples/python_script.py [MODEL] [STEPS]
"""

import sys

from datasets import Dataset

from clpo_trl import CLPOConfig, CLPOTrainer, math_reward


def main(model: str = "Qwen/Qwen3-0.6B", steps: str = "20") -> None:
    rows = [
        {
            "prompt": [{"role": "user", "content": f"What is {n} times 17?\n\nEnd with a line `Answer: <answer>`."}],
            "problem": f"What is {n} times 17?",  # the part of the prompt that gets rewritten
            "solution": str(n * 17),
        }
        for n in range(11, 75)
    ]
    config = CLPOConfig(
        output_dir="runs/times",
        max_steps=int(steps),
        max_completion_length=128,
        rewrite_max_completion_length=64,
        chat_template_kwargs={"enable_thinking": False},
    )
    trainer = CLPOTrainer(model=model, reward_funcs=math_reward, args=config, train_dataset=Dataset.from_list(rows))
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
