"""Run the checks on one rewrite, or a trainer for one rollout."""

from pathlib import Path

from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl.methods import Difficulty
from clpo_trl.methods._rewriting.checks import Checks
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest

QUESTION = "Ann has 7 figs and buys 5 more. How many has she?"


def checked(text, question=QUESTION, solution="12", same_numbers=False, new_numbers=False, **columns):
    checks = Checks(lambda _, text: len(text) < len(question) + 150, ("<|im_end|>",), same_numbers, new_numbers)
    return checks.checked(RewriteRequest({"solution": solution, **columns}, question, Difficulty.HARD), Draft(text))


def verdict(*arguments, **keywords):
    return checked(*arguments, **keywords).rejection or "accepted"


def rollout_of(trainer):
    """Its record in the run log."""
    trainer.train()
    return next(record for record in read_records(Path(trainer.args.output_dir, FILE_NAME)) if "rewrites" in record)
