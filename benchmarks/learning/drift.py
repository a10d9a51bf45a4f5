"""How well each sign of drift tells a rewrite whose true answer is not the original's."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from benchmarks import markdown
from benchmarks.learning import task
from clpo_trl.methods._rewriting.numbers import changes_numbers, numbers_in
from clpo_trl.methods._rewriting.records import Rewrite, is_outvoted

SIGNS = {
    "numbers_changed": "A number is lost or gained",
    "number_gained": "A number is gained",
    "outvoted": "Completions agree on another answer",
}


def watch(trainer: Any, tokens: int) -> list[Counter[str]]:
    """For each quarter of the tokens, the rewrites under each sign, and as `<sign>/drifted` those that drifted."""
    quarters: list[Counter[str]] = [Counter() for _ in range(4)]
    report = getattr(trainer.method, "report", None)
    record, signs = trainer._recorder.rolled_out, list[str]()

    def reported(rewrite: Rewrite, accuracy: float | None, ctx: Any, **outcome: bool) -> None:
        signs.extend(its := _signs(rewrite, accuracy, **outcome))
        if task.true_answer(rewrite.attempts[-1].text) != int(rewrite.request.solution):
            signs.extend(f"{sign}/drifted" for sign in its)
        report(rewrite, accuracy, ctx, **outcome)

    def rolled_out(number: int, rollout: Any, metrics: dict[str, float]) -> None:
        quarters[min(3, int(4 * metrics["generated_tokens"] / tokens))].update(signs)
        signs.clear()
        record(number, rollout, metrics)

    trainer.method.report, trainer._recorder.rolled_out = reported, rolled_out
    return quarters


def _signs(rewrite: Rewrite, accuracy: float | None, trained: bool = False, carried: bool = False) -> list[str]:
    """`accuracy` is the original's."""
    if rewrite.group is None:
        return ["asked", *["leak_caught"] * (rewrite.verdict == "leak")]
    question, text = rewrite.request.question, rewrite.attempts[-1].text
    keeps_answer = task.true_answer(text) == int(rewrite.request.solution)
    signs = {
        "asked": True,
        "solved": True,
        # It has done some of the sum, which is how this model can give an answer away unseen.
        "leak_missed": keeps_answer and len(task.real_steps(text)) < len(task.real_steps(question)),
        "trained": trained,
        "could_be_carried": accuracy == 0 and bool(rewrite.group.accuracy),
        "carried": carried,
        "numbers_changed": changes_numbers(question, text),
        "number_gained": bool(numbers_in(text) - numbers_in(question)),
        "outvoted": is_outvoted(rewrite.group),
    }
    return [sign for sign, shown in signs.items() if shown]


def table(counts: Mapping[str, int]) -> str:
    counts, rows = Counter(counts), []
    kinds = {"solved": "All that were solved", **SIGNS, "trained": "Trained on"}
    kinds |= {"could_be_carried": "Right, with an unsolved original", "carried": "Carried back"}
    for sign, name in kinds.items():
        drifted = counts[f"{sign}/drifted"]
        precision, recall = drifted / max(counts[sign], 1), drifted / max(counts["solved/drifted"], 1)
        rows.append([name, f"{counts[sign]:,}", f"{precision:.1%}", f"{recall:.1%}"])
    return markdown.table(["Rewrites", "Number", "Drifted (precision)", "Share of all drifted (recall)"], rows)
