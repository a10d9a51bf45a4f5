"""Write a recipe's rewrites and their verdicts, to be read: `python -m benchmarks.rewrites.sample --config RECIPE`.

It takes the options of `clpo probe`. Three problems in four are simplified and the fourth is varied, solved or not.
"""

import json
import random
import sys
from pathlib import Path

from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.probe import WITHOUT_TRAINING
from clpo_trl._commands.train import build_trainer
from clpo_trl.methods import Difficulty
from clpo_trl.methods._rewriting.records import ACCEPTED, RewriteRequest

_BATCH = 64


def main(argv: list[str]) -> None:
    options = parse_options("probe", __doc__, read_flags(argv), fixed=WITHOUT_TRAINING)
    checked = preflight(options)
    trainer = build_trainer(options, checked.problems, checked.engine_length)
    trainer.model.eval()
    rows = random.Random(options.config.seed).sample(list(trainer.train_dataset), options.limit)
    levels = (Difficulty.HARD,) * 3 + (Difficulty.MEDIUM,)
    requests = [RewriteRequest(row, row["problem"], levels[i % 4]) for i, row in enumerate(rows)]
    folder = Path(options.config.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "rewrites.jsonl").open("w") as file:
        for start in range(0, len(requests), _BATCH):
            batch = requests[start : start + _BATCH]
            for request, draft in zip(batch, trainer._rewriter.rewrite(batch, str(start)), strict=True):
                line = {"question": request.question, "solution": request.solution, "rewrite": draft.text}
                line |= {
                    "verdict": draft.rejection or ACCEPTED,
                    "tokens": sum(a.generated_tokens for a in draft.attempts),
                }
                print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
