"""What a method is, and what it may say of itself before it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from clpo_trl._options import require_one_of
from clpo_trl._prompts import Prompt
from clpo_trl._questions import Problem
from clpo_trl.methods._context import Context
from clpo_trl.methods._records import Lot, Settings


@dataclass(frozen=True, kw_only=True)
class Round:
    """The calls of `solve` or `write` that share a name, for one problem."""

    usual: float = 1
    most: int = 1
    n: int | None = None
    max_tokens: int | None = None
    """None, here and for `n`, is the run's own."""
    request: Callable[[Problem, bool], Prompt] | None = None
    """The prompt, for a problem and for whether the model has a chat template. None for the problem's own."""
    quoted: int = 0
    """The most tokens of other texts that go into the prompt, such as a sample."""
    limited_by: str = "max_completion_length"
    """The option to lower if the round does not fit the model."""
    deferred: bool = False
    """Whether it waits for the next rollout, by `ctx.defer`."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run checks, and makes room for, before any model loads."""

    rounds: Mapping[str, Round] = field(default_factory=dict)
    """Of the policy, by name. If none is given, a prompt gets room to grow by one completion."""
    groups: float = 1
    """How many there usually are for a problem, before any is dropped."""
    kept: float | None = None
    """The share of their rows that is usually trained on, if neither the filter nor being right decides that."""
    longest_row: int | None = None
    """The tokens beyond its problem, if a row is no solution."""
    teacher: str | None = None
    """The setting that gives the teacher work, in words."""
    guests: str | None = None
    """The setting under which a group takes in completions that were written under another prompt."""
    imitates: bool = False
    """Whether all rows are imitated."""
    writing: tuple[float, int] | None = None
    """The temperature and the limit of the replies of `write` that are trained on."""
    columns: Sequence[str] = ()
    models: Sequence[str] = ()
    """The Hub ids or folders that `prepare` loads."""
    counts: Sequence[str] = ()
    """The metrics that are logged as 0 when nothing is counted."""

    @classmethod
    def of_traces(cls, source: str, **more: Any) -> "Needs":
        """For a method that calls `ctx.trace` with this source."""
        require_one_of(SimpleNamespace(trace_source=source), trace_source=("column", "teacher"))
        return cls(teacher="trace_source=teacher", **more) if source == "teacher" else cls(columns=("trace",), **more)


@dataclass
class Method:
    """A way to choose what a model is trained on. Its fields are its options, and only `run` is required.

    Every process runs the same method on the same results, so it must come to the same choices on each.
    """

    async def run(self, problem: Problem, ctx: Context) -> Sequence[Lot | None]:
        """The story of one problem, which ends in what is trained on. The stories of a rollout run side by side."""
        raise NotImplementedError

    async def resume(self, problem: Problem, note: Any, ctx: Context) -> Sequence[Lot | None]:
        """The rest of a story that has called `ctx.defer(note)`, beside the next rollout's stories."""
        raise NotImplementedError(f"{type(self).__name__} calls ctx.defer, and so needs a method `resume`.")

    def begin(self, problems: list[Problem]) -> Sequence[Problem]:
        """Choose, skip or add problems, each time that a rollout has drawn some."""
        return problems

    def finish(self, lots: list[Lot]) -> Sequence[Lot | None]:
        """Have the last word on all that a rollout trains on."""
        return lots

    def state_dict(self) -> dict[str, Any]:
        """What it carries from one rollout to the next. Each checkpoint holds it."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` gave."""

    def needs(self, args: Settings) -> Needs:
        """Raise `InputError` if it cannot work under the run's `CLPOConfig`."""
        return Needs()

    def prepare(self, args: Settings, problem: Problem, dry_run: bool) -> None:
        """Look at the first problem, and load what it needs, before the policy loads. `clpo check` is a `dry_run`."""
