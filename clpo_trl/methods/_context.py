"""What a method can do for one problem. A call that waits is a job, which the driver serves with all that are alike."""

import types
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

from clpo_trl._errors import InputError
from clpo_trl._prompts import Prompt
from clpo_trl._questions import Problem
from clpo_trl.methods._advantages import classify, rows_of
from clpo_trl.methods._records import Completion, Difficulty, Group, Lot, Objective, Reply, Row, Sample, Settings

T = TypeVar("T")

_OF_A_REWRITE = {"question", "solution", "difficulty", "accuracy", "rewrite", "verdict", "rewrite_accuracy", "trained"}
"""What the report reads of each entry of `rewrites`."""


class Order(NamedTuple):
    """For `n` samples of one prompt. None is the run's own value."""

    prompt_ids: list[int]
    n: int
    seed: str
    temperature: float | None = None
    max_tokens: int | None = None
    is_solution: bool = True
    """Anything else is written without the stops and the grammar that the run may impose on solutions."""
    prefix_ids: Sequence[int] = ()


class Policy(Protocol):
    tokenizer: Any
    max_length: float

    def encode(self, prompt: Prompt, is_solution: bool = True) -> list[int]: ...
    def as_sample(self, prompt_ids: Sequence[int], text: str, max_tokens: int | None) -> Sample | str: ...


@dataclass(eq=False)
class Job:
    kind: str
    name: str
    item: Any
    result: list[Any] = field(default_factory=list)
    """Empty until it has been served."""

    def __await__(self) -> Generator[list["Job"], None, Any]:
        while not self.result:
            yield [self]
        return self.result[0]


@types.coroutine
def side_by_side(calls: Sequence[Awaitable[T]]) -> Generator[list[Job], None, list[T]]:
    """Advance each call as far as it goes, in order, and hand up the jobs for which they wait."""
    running, results = dict(enumerate(call.__await__() for call in calls)), dict[int, T]()
    while True:
        jobs: list[Job] = []
        for place, steps in list(running.items()):
            try:
                waiting = next(steps)
            except StopIteration as end:
                results[place] = end.value
                del running[place]
                continue
            if not isinstance(waiting, list):
                raise InputError(
                    "A method can await only the calls of its ctx. Use ctx.gather in place of asyncio.gather, and "
                    "ctx.batched for any other async function."
                )
            jobs += waiting
        if not running:
            return [results[place] for place in sorted(results)]
        yield jobs


@dataclass
class Notes:
    """What one story tells the run."""

    original: Group | None = None
    tokens: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    records: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    deferred: list[tuple[Problem, Any]] = field(default_factory=list)


class Context:
    """The `ctx` of `Method.run`. A call's `name` is that under which its tokens and its seconds are logged."""

    def __init__(self, problem: Problem, args: Settings, state: Any, policy: Policy, seed: str, notes: Notes) -> None:
        self.args, self.state = args, state
        """The run's `CLPOConfig` and `TrainerState`."""
        self.tokenizer, self.max_length = policy.tokenizer, policy.max_length
        self.encode, self.as_sample = policy.encode, policy.as_sample
        self._problem, self._seed, self._notes = problem, seed, notes
        self._orders, self._has_solved = 0, False

    async def solve(
        self,
        problem: Problem,
        n: int | None = None,
        *,
        prompt: Prompt | None = None,
        prefix: str | Sequence[int] = (),
        name: str = "solve",
    ) -> Group:
        """`n` completions, graded on the problem. The story's first such group under the name `solve` is its original.

        The policy reads `prompt` in place of the problem's own, and goes on from a `prefix`, which is not trained on
        but counts towards the limit.
        """
        if n is not None and n < 1:
            raise InputError(f"ctx.solve needs n of 1 or more, not {n}.")
        is_original, self._has_solved = name == "solve" and not self._has_solved, self._has_solved or name == "solve"
        begun = self.tokenizer.encode(prefix, add_special_tokens=False) if isinstance(prefix, str) else prefix
        if isinstance(prompt, str) and not isinstance(problem["prompt"], str):
            system = [message for message in problem["prompt"] if message["role"] == "system"]
            prompt = [*system, {"role": "user", "content": prompt}]
        order = Order(self.encode(prompt or problem["prompt"]), n or self.args.num_generations, self._next_seed())
        samples = await self._sampled("solve", name, order._replace(prefix_ids=list(map(int, begun))))
        group: Group = await Job("score", name, (problem, samples, is_original))
        if is_original:
            self._notes.original = group
        return group

    async def write(
        self,
        prompt: Prompt,
        *,
        by: str = "policy",
        temperature: float | None = None,
        max_tokens: int | None = None,
        name: str = "write",
    ) -> Reply:
        """A text that is not graded, by the `policy` with thinking off, or by the `teacher` within its own limit."""
        if by not in ("policy", "teacher"):
            raise InputError(f"ctx.write takes by='policy' or by='teacher', not {by!r}.")
        if by == "teacher":
            temperature = self.args.temperature if temperature is None else temperature
            reply: Reply = await Job("ask", name, (prompt, temperature))
            return reply
        chat = isinstance(prompt, str) and self.chats(by)
        ids = self.encode([{"role": "user", "content": prompt}] if chat else prompt, is_solution=False)
        if len(ids) + (max_tokens or 1) > self.max_length:
            return Reply(fault="too_long")
        order = Order(ids, 1, self._next_seed(), temperature, max_tokens, is_solution=False)
        (sample,) = await self._sampled("write", name, order)
        return Reply(sample.text, sample.truncated, sample=sample)

    async def score(self, problem: Problem, samples: Sequence[Sample], *, name: str = "score") -> Group:
        """Grade samples from anywhere with the run's reward functions."""
        group: Group = await Job("score", name, (problem, samples, False)) if samples else Group(problem, ())
        return group

    async def trace(self, problem: Problem, source: str = "column") -> Completion | str:
        """An expert's solution, from the `trace` column or the `teacher`, graded as a sample. Or why there is none."""
        reply = Reply(problem.get("trace") or "")
        if source == "teacher":
            reply = await self.write(problem["prompt"], by="teacher", name="traces")
        if reply.fault or reply.truncated:
            return reply.fault or "cut_off"
        text = f"<think>\n{reply.thinking}\n</think>\n\n{reply.text.strip()}" if reply.thinking else reply.text
        sample = self.as_sample(self.encode(problem["prompt"]), text, self.args.max_completion_length)
        if isinstance(sample, str):
            return sample
        return (await self.score(problem, [sample], name="traces")).completions[0]

    async def batched(self, function: Callable[[Any], Any], item: Any, *, name: str = "batched") -> Any:
        """For slow work, or work whose result may vary. `function`, plain or async, maps a list of items to a list.

        Each process calls it once with its share of all stories' items, and all get every result.
        """
        return await Job("call", name, (function, item))

    async def gather(self, *calls: Awaitable[T]) -> list[T]:
        """Wait for several calls at once, so that they share a round."""
        return await side_by_side(calls)

    def defer(self, note: Any) -> None:
        """Leave work to the method's `resume`, in the next rollout. Checkpoints hold `note`, so it is plain data."""
        self._notes.deferred.append((self._problem, note))

    def chats(self, by: str) -> bool:
        """Whether the `policy` or the `teacher` takes messages. A base model takes only plain text."""
        return by == "teacher" or bool(self.tokenizer.chat_template)

    def difficulty(self, group: Group) -> Difficulty | None:
        """None if the verifier judged none of its completions."""
        return classify(group.accuracy, self.args)

    def reinforced(
        self, group: Group | None, *, difficulty: Difficulty | None = None, shaped: bool = False
    ) -> Lot | None:
        """The whole group with its advantages, unless `filter_groups` drops it (Eq. 7 and 8).

        `difficulty` sets the factor on the KL term, and is by default the original's. With `shaped`, the loss is shaped
        for a guest, and unclipped for the policy's own samples.
        """
        if group is None or not group.completions or (self.args.filter_groups and not group.mixed):
            return None
        rows = rows_of(group, self.args)
        if shaped:
            objectives = (Objective.SHAPED if c.is_guest else Objective.UNCLIPPED for c in group.completions)
            rows = tuple(replace(row, objective=objective) for row, objective in zip(rows, objectives, strict=True))
        return self._lot(group, rows, difficulty)

    def imitated(self, group: Group | None, *, difficulty: Difficulty | None = None) -> Lot | None:
        """The group's right completions under cross-entropy, if it has any."""
        if group is None or not group.accuracy:
            return None
        # The loss is over the whole vocabulary. Among the sampler's candidates, a sure token would have no gradient.
        right = [c.sample for c in group.completions if c.correct]
        right = [its if its.candidates is None else replace(its, log_probs=None, candidates=None) for its in right]
        return self._lot(group, [Row(sample, 1.0, objective=Objective.CROSS_ENTROPY) for sample in right], difficulty)

    def metric(self, name: str, value: float | None) -> None:
        """Log the mean of a rollout's values. None, as for the accuracy of a group that was not scored, is left out."""
        if value is not None:
            self._notes.values[name].append(float(value))

    def count(self, name: str, value: int = 1) -> None:
        """Log their sum."""
        self._notes.counts[name] += int(value)

    def record(self, kind: str, **fields: Any) -> None:
        """Add an entry to the list `kind` of this rollout's line in the run log."""
        is_unreadable = kind == "rewrites" and not fields.keys() >= _OF_A_REWRITE
        if is_unreadable or kind in ("type", "rollout", "step", "metrics"):
            raise InputError(f"The run log has a key {kind!r} of its own. Give ctx.record another.")
        self._notes.records[kind].append(fields)

    async def _sampled(self, kind: str, name: str, order: Order) -> list[Sample]:
        samples: list[Sample] = await Job(kind, name, order)
        self._notes.tokens[name] += sum(sample.length for sample in samples)
        return samples

    def _next_seed(self) -> str:
        self._orders += 1
        return f"{self._seed}/{self._orders}"

    def _lot(self, group: Group, rows: Sequence[Row], difficulty: Difficulty | None) -> Lot:
        difficulty = difficulty or self.difficulty(self._notes.original or group)
        kl_scale = self.args.hard_kl_scale if difficulty is Difficulty.HARD else self.args.non_hard_kl_scale
        weighed = tuple(replace(row, kl_scale=kl_scale, difficulty=difficulty) for row in rows)
        return Lot(group, weighed, difficulty, group.problem["prompt"] != self._problem["prompt"])
