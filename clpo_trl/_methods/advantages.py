"""From a finished group to its rows."""

import math

from clpo_trl._methods.records import Difficulty, Group, Row


def advantages(group: Group, scale_rewards: str) -> list[float]:
    """GRPO's: the reward less the group's mean, over its standard deviation. An unscored completion gets 0."""
    rewards = [c.reward for c in group.completions if c.reward is not None]
    if len(rewards) < 2:
        return [0.0] * len(group.completions)
    mean = math.fsum(rewards) / len(rewards)
    deviation = math.sqrt(math.fsum((reward - mean) ** 2 for reward in rewards) / (len(rewards) - 1))
    scale = 1.0 if scale_rewards == "none" else deviation + 1e-4
    return [0.0 if c.reward is None else (c.reward - mean) / scale for c in group.completions]


def rows_of(
    group: Group, scale_rewards: str, kl_scale: float = 1.0, difficulty: Difficulty | None = None
) -> tuple[Row, ...]:
    pairs = zip(group.completions, advantages(group, scale_rewards), strict=True)
    return tuple(Row(c.sample, advantage, kl_scale, difficulty=difficulty) for c, advantage in pairs)
