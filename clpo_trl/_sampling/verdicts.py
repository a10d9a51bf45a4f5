"""Decide which reward function judges each problem, and from its rewards which completions are right."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from trl.trainer.utils import get_callable_name, get_config_model_id

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl.methods._records import PATIENCE

_OF_FORM = {"format", "tag", "length", "len", "penalty", "punishment"}
"""Words in a function's name."""
_OF_ACCURACY = ("math_reward", "accuracy_reward", "reasoning_accuracy_reward")
_MOST_LEVELS = 3
"""A reward that is all or nothing may still tell a wrong answer from a malformed one."""
_BY_CHANCE = 1e-6
_ENOUGH_PROBLEMS, _MANY_PROBLEMS = 12, 256

Rewards = Sequence[float | None]


def reward_name(function: Any) -> str:
    if isinstance(function, nn.Module):
        function = get_config_model_id(function.config)
    return function.split("/")[-1] if isinstance(function, str) else str(get_callable_name(function))


def verifiers(functions: Sequence[Any], named: str | list[str] | None) -> list[int]:
    """The places of the reward functions that may tell right from wrong, in the order in which they are asked.

    Under TRL the order means nothing, so a reward model or a reward for the format may well come first.
    """
    if not functions:
        raise InputError("CLPOTrainer needs a reward function to measure accuracy, such as clpo_trl.math_reward.")
    names = list(map(reward_name, functions))
    wanted = [named] if isinstance(named, str) else named or []
    for name in wanted:
        if names.count(name) != 1:
            raise InputError(f"accuracy_reward_func={name!r} must name exactly one of the reward functions: {names}.")
    of_content = [place for place, name in enumerate(names) if _OF_FORM.isdisjoint(name.lower().split("_"))]
    fitting = [place for place in of_content if not isinstance(functions[place], str | nn.Module)]
    return list(map(names.index, wanted)) or fitting or of_content[:1] or [0]


class Verdicts:
    """Every process holds the same rewards, and so comes to the same verdicts and the same faults."""

    def __init__(self, names: Sequence[str], places: Sequence[int], args: CLPOConfig) -> None:
        self._names, self._places, self._args = names, places, args
        # TRL holds rewards in float32, where 0.7 is a little less than Python's 0.7.
        threshold = args.accuracy_threshold
        self._least = None if threshold is None else torch.tensor(threshold, dtype=torch.float32).item()
        self._seen: dict[str, set[float]] = defaultdict(set)
        self._counts: Counter[str] = Counter()
        self._silent = set(places)
        self.graded = False
        self.beside: Counter[str] = Counter()
        """Of the problems that the first verifier has scored, how many each function has."""

    @property
    def bonuses(self) -> set[str]:
        """The functions that score most of the first verifier's problems too. They add to a task, and judge none."""
        first = self._names[self._places[0]]
        return {name for name, count in self.beside.items() if count > self.beside[first] / 2} - {*_OF_ACCURACY, first}

    def grades(self, groups: Sequence[Sequence[Rewards]]) -> list[Rewards]:
        """For each group, which comes as each function's rewards, those of the first verifier that scores it."""
        scoring = [[p for p in self._places if any(reward is not None for reward in its[p])] for its in groups]
        for places in scoring if not self._args.accuracy_reward_func else ():
            self.beside.update({self._names[place] for place in places if self._places[0] in places})
        grades, bonuses = [], self.bonuses
        for places, rewards in zip(scoring, groups, strict=True):
            judge = next((place for place in places if self._names[place] not in bonuses), None)
            grades.append([None] * len(rewards[0]) if judge is None else rewards[judge])
            self._counts.update(problems=1, unscored=int(not places), only_bonus=int(bool(places) and judge is None))
            self._silent -= set(places)
            if judge is not None and self._least is None and not self.graded:
                self._seen[self._names[judge]] |= {round(reward, 5) for reward in grades[-1] if reward is not None}
        return grades

    def is_right(self, grade: float | None) -> bool | None:
        if grade is None:
            return None
        return grade > 0 if self._least is None else grade >= self._least

    def require_clear(self, at_the_end: bool = False) -> None:
        """Refuse to guess what is right."""
        many = max(_ENOUGH_PROBLEMS, self._counts["problems"] / 4)
        if self._counts["unscored"] >= many and 0 < len(self._silent) < len(self._places):
            raise InputError(
                f"{self._counts['unscored']} of {self._counts['problems']} problems have gone unscored, and "
                f"{self._names[min(self._silent)]} has returned only None or NaN. Mend it, or leave it out of "
                "accuracy_reward_func."
            )
        if self._counts["only_bonus"] >= many:
            raise InputError(
                f"{self._names[self._places[0]]} leaves many problems unscored. {' or '.join(sorted(self.bonuses))} "
                "scores those, but its problems too, so it is not clear what decides whether they are solved. List "
                "the functions that do in accuracy_reward_func."
            )
        for name, seen in self._seen.items() if not self.graded else ():
            if _are_graded(seen, sure=at_the_end or self._counts["problems"] >= _MANY_PROBLEMS):
                found = (
                    f"The rewards of {name} are graded: they run from {min(seen):g} to {max(seen):g} so far. Set "
                    "accuracy_threshold to the least reward that counts as solved"
                    + (", or name the verifier in accuracy_reward_func." if self._names[1:] else ".")
                )
                if self._args._needs_verdicts:
                    raise InputError(found)
                self.graded = True
                if not self._args.process_index:
                    warnings.warn(f"{found} Until then, difficulty and pass@k mean nothing.", stacklevel=2)


def _are_graded(rewards: set[float], sure: bool) -> bool:
    """Whether they leave open what is right. They do not if the wrong are below 0 and the right at 1 or more."""
    if not (credits := [reward for reward in rewards if reward > 0]):
        return len(rewards) > (1 if sure else _MOST_LEVELS)  # `sure` that no right one is yet to come
    return min(credits) < 1 or (len(credits) > 1 and min(rewards) >= 0)


class Silence:
    """Finds a process on which the verifiers have stopped scoring, as opposed to meeting a few bad golds in a row."""

    def __init__(self) -> None:
        self._all: Counter[str] = Counter()
        self._streaks: dict[int, list[float]] = defaultdict(list)
        """For each process, its number of problems in each rollout since it last judged one."""
        self._has_judged: set[int] = set()

    def note(self, shares: Sequence[Sequence[bool | None]], group_size: float) -> None:
        """With the verdicts on each process's share of a rollout's first round."""
        for process, verdicts in enumerate(shares):
            unjudged = sum(verdict is None for verdict in verdicts)
            self._all.update(completions=len(verdicts), unjudged=unjudged)
            if unjudged < len(verdicts):
                self._streaks[process] = []
                self._has_judged.add(process)
            elif verdicts:
                self._streaks[process].append(len(verdicts) / group_size)
        for process, streak in self._streaks.items():
            missed, problems = (self._all[key] / group_size - sum(streak) for key in ("unjudged", "completions"))
            if len(streak) >= PATIENCE and ((missed + 1) / (problems + 2)) ** sum(streak) < _BY_CHANCE:
                raise self._fault(process)

    def require_some(self) -> None:
        """At the end of a run that was too short for `note` to be sure."""
        for process, streak in self._streaks.items():
            if process not in self._has_judged and (not self._has_judged or len(streak) >= PATIENCE):
                raise self._fault(process)

    def _fault(self, process: int) -> InputError:
        where = f" on process {process}" if any(not streak for streak in self._streaks.values()) else ""
        return InputError(
            f"In the last {len(self._streaks[process])} rollout(s), the verifier scored nothing{where}: it returned "
            "only None or NaN. Check the reward functions, the columns that they read, and accuracy_reward_func."
        )
