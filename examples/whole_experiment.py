"""Train GRPO and CLPO from their recipes, evaluate both, and draw one report, all from Python.

python examples/whole_experiment.py [MODEL] [STEPS]
"""

import sys
from pathlib import Path

import clpo_trl

HELD_OUT = Path(__file__).with_name("held_out.jsonl")


def main(model: str = "HuggingFaceTB/SmolLM2-360M-Instruct", steps: str = "10") -> None:
    folders = {method: Path("runs", f"example-{method}") for method in ("grpo", "clpo")}
    for method, folder in folders.items():
        clpo_trl.train(f"demo/{method}", model_name_or_path=model, max_steps=int(steps), output_dir=folder)
        clpo_trl.evaluate(folder, benchmarks=[HELD_OUT], num_samples=2, output_dir=folder / "eval")
    print(clpo_trl.report(*folders.values(), output="runs/example.html").path)


if __name__ == "__main__":
    main(*sys.argv[1:])
