"""Choose between rewriting and sampling again, by the unsolved problems that each has rescued for its tokens."""

import random
from dataclasses import dataclass, field

from clpo_trl._methods.records import Rollout

_MEMORY = 0.95
"""What is left of a count after each rollout. The policy changes, and the way that lost must be tried again."""


@dataclass
class Ledger:
    rescued: dict[str, float] = field(default_factory=lambda: {"rewrite": 0.0, "resample": 0.0})
    tokens: dict[str, float] = field(default_factory=lambda: {"rewrite": 0.0, "resample": 0.0})

    def choice(self, seed: str) -> str:
        """Thompson sampling: each way draws a rate that its counts make plausible, and the higher one wins.

        A whole rollout goes one way, so that it does not wait for the rounds of both.
        """
        if untried := [way for way, tokens in self.tokens.items() if not tokens]:
            return untried[0]
        draw = random.Random(seed)
        return max(self.tokens, key=lambda way: draw.gammavariate(1 + self.rescued[way], 1) / self.tokens[way])

    def note(self, rollout: Rollout, carries_back: bool) -> None:
        outcomes = {
            "rewrite": [
                (
                    rewrite.carried_back if carries_back else bool(rewrite.group and rewrite.group.accuracy),
                    rewrite.tokens,
                )
                for rewrite in rollout.rewrites
                if rewrite.original.accuracy == 0
            ],
            "resample": [
                (bool(again.accuracy), again.tokens) for first, again in rollout.resampled if first.accuracy == 0
            ],
        }
        for way, its in outcomes.items():
            self.rescued[way] = _MEMORY * self.rescued[way] + sum(rescued for rescued, _ in its)
            # A teacher's rewrite that is rejected costs the policy nothing, and must still count against rewriting.
            self.tokens[way] = _MEMORY * self.tokens[way] + sum(max(tokens, 1) for _, tokens in its)
