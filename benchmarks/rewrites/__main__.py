"""The two error rates of each check and judge, on public pairs: `python -m benchmarks.rewrites FOLDER`."""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset

from benchmarks import markdown
from benchmarks.rewrites.pairs import REPOSITORIES, Pair, competition_problems, in_random_order, word_problems
from clpo_trl import CLPOConfig, CLPOTrainer, math_reward
from clpo_trl._sampling.teacher import Teacher
from clpo_trl._statistics import interval
from clpo_trl.methods import Context, Difficulty, Lot, Method, Problem, Reply
from clpo_trl.methods._rewriting import judges
from clpo_trl.methods._rewriting.checks import Checks
from clpo_trl.methods._rewriting.entailment import Entailment
from clpo_trl.methods._rewriting.prompts import Prompting
from clpo_trl.methods._rewriting.records import RewriteRequest

Rejections = Callable[[Sequence[Pair]], list[str | None]]
Judge = Callable[[Sequence[judges.Pair]], Sequence[bool | None]]
"""Whether each pair is the same problem. None where it does not say."""

_BATCH = 16
_CHECKS = {
    "Default checks": {"same_numbers": False},
    "`rewrite_new_numbers`": {"same_numbers": False, "new_numbers": True},
    "`rewrite_same_numbers`": {"same_numbers": True},
}


def _request(pair: Pair) -> RewriteRequest:
    return RewriteRequest({"solution": pair.solution}, pair.question, Difficulty.MEDIUM)


def by_checks(options: dict[str, bool], pairs: Sequence[Pair]) -> list[str | None]:
    checks, prompts = Checks(lambda *_: True, (), **options), Prompting(rewriter="teacher")
    drafts = (prompts.draft_of(_request(pair), Reply(f"<problem>{pair.rewrite}</problem>"), True) for pair in pairs)
    return [checks.checked(_request(pair), draft).rejection for pair, draft in zip(pairs, drafts, strict=True)]


def by_judge(judge: Judge, pairs: Sequence[Pair]) -> list[str | None]:
    texts = [_request(pair).wordings(pair.rewrite) for pair in pairs]
    batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
    rejections = {True: None, False: "meaning_changed", None: "not_judged"}
    return [rejections[same] for batch in batches for same in judge(batch)]


def _by_entailment(model: Entailment, threshold: float, pairs: Sequence[judges.Pair]) -> list[bool | None]:
    return [None if score is None else score >= threshold for score in model.both_ways(pairs, threshold)]


def _by_teacher(teacher: Teacher, pairs: Sequence[judges.Pair]) -> list[bool | None]:
    requests = [(judges.judge_request(pair, chat=True), judges._TEMPERATURE) for pair in pairs]
    return [judges.says_yes(reply) for reply in teacher.ask(requests)]


class _AskingThePolicy(Method):
    async def run(self, problem: Problem, ctx: Context) -> list[Lot]:
        same, _ = await judges.ask_judge(problem["pair"], "policy", ctx)
        ctx.record("verdicts", same=same)
        return []


def _policy_as_judge(model: str, bf16: bool) -> Judge:
    with TemporaryDirectory() as folder:
        config = CLPOConfig(folder, use_cpu=not torch.cuda.is_available(), beta=0.0, hard_kl_scale=1.0, bf16=bf16)
        rows = Dataset.from_list([{"prompt": "1 + 1", "solution": "2"}] * config.generation_batch_size)
        trainer = CLPOTrainer(model, math_reward, config, rows)

    def judge(pairs: Sequence[judges.Pair]) -> list[bool | None]:
        rollout, _ = trainer.roll_out([{"prompt": "", "pair": pair} for pair in pairs], _AskingThePolicy())
        return [verdict["same"] for verdict in rollout.records["verdicts"]]

    return judge


def _rate(errors: Sequence[bool]) -> str:
    low, high = interval(errors)
    return f"{sum(errors) / len(errors):.1%} ({low:.1%} to {high:.1%}) of {len(errors):,}"


def row(name: str, rejections: Rejections, pairs: Sequence[Pair], limit: int | None) -> str:
    faithful, changed = (
        rejections([pair for pair in pairs if pair.faithful == kind][:limit]) for kind in (True, False)
    )
    why = ", ".join(f"{reason} {count:,}" for reason, count in Counter(filter(None, faithful)).most_common())
    return markdown.row([name, _rate(list(map(bool, faithful))), _rate([not one for one in changed]), why])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"it holds clones of {', '.join(REPOSITORIES)}")
    parser.add_argument("--kinds", nargs="+", choices=["word", "competition"], default=["word", "competition"])
    parser.add_argument("--limit", type=int, default=200, help="faithful pairs, and changed ones, for each judge")
    parser.add_argument("--entailment_models", nargs="*", default=[CLPOConfig.entailment_model])
    parser.add_argument("--entailment_threshold", type=float, default=CLPOConfig.entailment_threshold)
    parser.add_argument("--bf16", action="store_true", help="as in a run on a CPU that has bfloat16")
    parser.add_argument("--policy", help="a model to measure as rewrite_judge=policy")
    parser.add_argument("--teacher", nargs=2, metavar=("MODEL", "BASE_URL"), help="one to measure as the teacher")
    parser.add_argument("--tuning_half", action="store_true", help="use the pairs on which settings may be chosen")
    args = parser.parse_args(argv)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    named: dict[str, Judge] = {
        f"`entailment`: {name}": partial(_by_entailment, Entailment(name, device, args.bf16), args.entailment_threshold)
        for name in args.entailment_models
    }
    if args.teacher:
        model, address = args.teacher
        config = CLPOConfig(use_cpu=True, teacher_model=model, teacher_base_url=address)
        named[f"`teacher`: {model}"] = partial(_by_teacher, Teacher(config))
    if args.policy:  # last, since a new config undoes a trainer's set-up
        named[f"`policy`: {args.policy}"] = _policy_as_judge(args.policy, args.bf16)

    for kind in args.kinds:
        pairs = (word_problems if kind == "word" else competition_problems)(args.folder)
        chosen = in_random_order([pair for pair in pairs if pair.held_out != args.tuning_half])
        head = [f"On {kind} problems", "Faithful rejected", "Changed accepted", "Why faithful ones were rejected"]
        print("\n" + markdown.header(head, text_columns=(0, 3)))
        for name, options in _CHECKS.items():
            print(row(name, partial(by_checks, options), chosen, None), flush=True)
        for name, judge in named.items():
            print(row(name, partial(by_judge, judge), chosen, args.limit), flush=True)


if __name__ == "__main__":
    main()
