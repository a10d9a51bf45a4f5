"""Write a recipe's rewrites and their verdicts, to be read: `python -m benchmarks.rewrites.sample --config RECIPE`.

It takes the options of `clpo probe`. Three problems in four are simplified and the fourth is varied, solved or not.
"""

import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.probe import WITHOUT_TRAINING
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl.methods import Context, Difficulty, Lot, Method, Problem, question_of
from clpo_trl.methods._rewriting.records import ACCEPTED, RewriteRequest
from clpo_trl.methods._rewriting.rewriter import Rewriting

_BATCH = 64
_LEVELS = (Difficulty.HARD,) * 3 + (Difficulty.MEDIUM,)


@dataclass
class _OnlyWriting(Method):
    """A method's attempts at each rewrite, with nothing solved."""

    method: Rewriting
    asked: int = 0

    async def run(self, problem: Problem, ctx: Context) -> list[Lot]:
        request, tokens = RewriteRequest(problem, question_of(problem), _LEVELS[self.asked % len(_LEVELS)]), 0
        self.asked += 1
        for _ in range(self.method.rewrite_attempts):
            draft = await self.method._attempt(request, ctx)
            tokens += draft.tokens
            if not draft.rejection:
                break
        line = {"question": request.question, "solution": request.solution, "rewrite": draft.text}
        ctx.record("lines", **line, verdict=draft.rejection or ACCEPTED, tokens=tokens)
        return []


def main(argv: list[str]) -> None:
    options = parse_options("probe", __doc__, read_flags(argv), fixed=WITHOUT_TRAINING)
    checked = preflight(options)
    trainer = build_trainer(options, checked.problems, checked.engine_length, recipe_of(options, checked.problems))
    rows = random.Random(options.config.seed).sample(list(trainer.train_dataset), options.asked["limit"])
    folder = Path(options.config.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "rewrites.jsonl").open("w") as file:
        for start in range(0, len(rows), _BATCH):
            rollout, _ = trainer.roll_out(rows[start : start + _BATCH], _OnlyWriting(trainer.method))
            for line in rollout.records["lines"]:
                print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
