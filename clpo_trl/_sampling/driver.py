"""Run a method on a rollout's problems: advance each story, serve in one call what many wait for, and repeat.

Every process drives all the stories and gets every result, so they agree, and a resume is exact.
"""

import inspect
import math
import random
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

from accelerate.utils import gather_object

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._processes.calls import call, call_async
from clpo_trl._processes.ranks import drawing_alike, map_shares, on_each, together
from clpo_trl._sampling.sampler import Sampler
from clpo_trl._sampling.scorer import RewardScorer
from clpo_trl._sampling.teacher import Teacher
from clpo_trl.methods import Context, Group, Lot, Method, Problem
from clpo_trl.methods._context import Job, Notes, side_by_side

_TURNS = ("call", "score", "ask", "write", "solve")
"""Solving comes last, so that the stories wait for the longest completion as seldom as they can."""


@dataclass(frozen=True)
class Rollout:
    lots: list[Lot]
    notes: list[Notes]
    """One for each story."""
    seconds: dict[str, float]
    refills: int
    """How often further problems were drawn."""
    waiting: list[tuple[Problem, Any]]
    """What its stories have deferred."""

    @property
    def originals(self) -> list[Group]:
        return [its.original for its in self.notes if its.original]

    @property
    def batch(self) -> list[Lot]:
        """The lots of solutions."""
        return [lot for lot in self.lots if lot.group]

    @property
    def tokens(self) -> Counter[str]:
        """All that the policy has generated."""
        return sum((its.tokens for its in self.notes), Counter())

    @property
    def records(self) -> dict[str, list[dict[str, Any]]]:
        kinds = dict.fromkeys(kind for its in self.notes for kind in its.records)
        return {kind: [record for its in self.notes for record in its.records.get(kind, ())] for kind in kinds}


class Driver:
    def __init__(self, sampler: Sampler, scorer: RewardScorer, teacher: Teacher, args: CLPOConfig) -> None:
        self._sampler, self._scorer, self._teacher, self._args = sampler, scorer, teacher, args

    def roll_out(
        self,
        method: Method,
        problems: Sequence[Problem],
        state: Any,
        seed: str,
        further: Iterable[Problem] = (),
        waiting: Sequence[tuple[Problem, Any]] = (),
        is_last: Callable[[int], bool] = lambda tokens: True,
    ) -> Rollout:
        """`further` problems refill the batch, as in DAPO. Groups beyond its full number stay: they are paid for.

        `waiting` is what the rollout before has deferred. The last rollout, told by its tokens, finishes its own.
        """
        lots, notes, seconds = list[Lot](), list[Notes](), defaultdict[str, float](float)
        seeds, further = (f"{seed}/{number}" for number in count()), iter(further)

        async def story(told: Callable[..., Awaitable[Any]], problem: Problem, *note: Any) -> list[Lot]:
            notes.append(its := Notes())
            ctx = Context(problem, self._args, state, self._sampler, next(seeds), its)
            return _lots(await told(problem, *note, ctx), "resume" if note else "run")

        def stories(drawn: Sequence[Problem], resumed: Sequence[tuple[Problem, Any]]) -> Iterator[list[Job]]:
            calls = [story(method.run, problem) for problem in (_problems(method.begin(list(drawn))) if drawn else ())]
            calls += [story(method.resume, *its) for its in resumed]
            lots.extend(lot for its in (yield from side_by_side(calls)) for lot in its)

        def tell(drawn: Sequence[Problem], resumed: Sequence[tuple[Problem, Any]]) -> list[tuple[Problem, Any]]:
            steps, before = stories(drawn, resumed), len(notes)
            while jobs := self._step(partial(next, steps, []), next(seeds)):
                self._serve(jobs, seconds, first_draw=not before)
            return [deferred for its in notes[before:] for deferred in its.deferred]

        waiting, total, refills = tell(problems, waiting), len(problems), 0
        while refills < self._args.max_refills:
            wanted = _enough(total, sum(lot.group is not None for lot in lots), len(problems))
            if not (drawn := list(islice(further, wanted))):
                break
            waiting, total, refills = waiting + tell(drawn, ()), total + len(drawn), refills + 1
        if waiting and is_last(sum(its.tokens.total() for its in notes)):
            waiting = tell((), waiting)
        finished = self._step(lambda: _lots(method.finish(lots), "finish"), next(seeds))
        return Rollout(finished, notes, dict(seconds), refills, waiting)

    def _step(self, step: Callable[[], list[Any]], seed: str) -> list[Any]:
        """Run the method's own code, up to its next jobs or its lots."""
        with drawing_alike(f"{self._args.seed}/{seed}"):
            result = on_each(step)
        if self._args.world_size > 1 and len(set(gather_object([_checksum(result)]))) > 1:
            with together():
                raise InputError(
                    "The method has chosen differently on two processes. Its choices may not hang on the order of a "
                    "set, the clock or a file that changes. Sort the set, and do other such work in ctx.batched."
                )
        return result

    def _serve(self, waiting: Sequence[Job], seconds: dict[str, float], first_draw: bool) -> None:
        kind, start = min((job.kind for job in waiting), key=_TURNS.index), time.perf_counter()
        jobs, alike = [job for job in waiting if job.kind == kind], defaultdict(list)
        for job in jobs:
            # TRL's metrics describe the first originals alone, so that they compare with a GRPO run's.
            alike[job.item[0] if kind == "call" else kind == "score" and job.item[2] and first_draw].append(job)
        for shared, its in alike.items():
            for job, result in zip(its, self._results(kind, shared, [job.item for job in its]), strict=True):
                job.result.append(result)
        each = (time.perf_counter() - start) / len(jobs)
        for job in jobs:
            seconds[job.name] += each

    def _results(self, kind: str, shared: Any, items: list[Any]) -> Sequence[Any]:
        if kind == "call":
            return map_shares(partial(self._call, shared), [item for _, item in items])
        if kind == "score":
            return self._scorer.score([item[0] for item in items], [item[1] for item in items], logged=shared)
        return self._teacher.ask(items) if kind == "ask" else self._sampler.sample(items)

    def _call(self, function: Callable[..., Any], share: Sequence[Any]) -> Sequence[Any]:
        what, limit = getattr(function, "__name__", "a function of ctx.batched"), self._args._longest_call
        results = call(what, lambda: function(list(share)), limit)
        results = call_async(what, lambda: results, limit) if inspect.isawaitable(results) else results
        if not hasattr(results, "__len__") or len(results) != len(share):
            raise InputError(f"{what} returned {results!r:.200}, where ctx.batched needs a list of {len(share)}.")
        return list(results)


def further_problems(dataset: Any, first: Sequence[Problem], seed: str) -> Iterator[Problem]:
    """Problems at random, none twice in a rollout. The seed alone decides, so a resume has nothing to restore."""
    taken, generator, seen = {repr(problem["prompt"]) for problem in first}, random.Random(seed), set[int]()
    while len(seen) < len(dataset):
        index = generator.randrange(len(dataset))
        if index not in seen:
            seen.add(index)
            if repr((problem := dataset[index])["prompt"]) not in taken:
                yield problem


def _enough(drawn: int, kept: int, wanted: int) -> int:
    """How many problems should fill the batch at the yield so far, and never more than the first draw.

    It aims a standard deviation high, because each further round waits for its longest completion.
    """
    if not kept:
        return wanted
    missing = max(wanted - kept, 0)
    return min(wanted, math.ceil((missing + math.sqrt(missing)) * drawn / kept))


def _checksum(results: Sequence[Job | Lot]) -> int:
    """Of enough to tell that two processes have gone different ways."""
    marks: list[Any] = []
    for its in results:
        if isinstance(its, Lot):
            marks.append([(len(r.sample.prompt_ids), r.sample.length, r.advantage, r.kl_scale) for r in its.rows])
        else:
            marks.append((its.kind, its.name, its.item if its.kind in ("ask", "write", "solve") else None))
    return zlib.crc32(repr(marks).encode())


def _problems(returned: Any) -> Sequence[Problem]:
    if not isinstance(returned, list | tuple) or not all(hasattr(its, "keys") and "prompt" in its for its in returned):
        raise InputError(f"A method's begin must return a list of problems, not {returned!r:.200}.")
    return returned


def _lots(returned: Any, step: str) -> list[Lot]:
    if not isinstance(returned, list | tuple) or not all(isinstance(lot, Lot | None) for lot in returned):
        raise InputError(
            f"A method's {step} must return a list of what ctx.reinforced and ctx.imitated give, not {returned!r:.200}."
        )
    return [lot for lot in returned if lot and lot.rows]
