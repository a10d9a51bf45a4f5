"""Have a stock `GRPOTrainer` draw with our seeds, so that two runs that sample for real can be compared.

TRL has one generator for a batch. Here each row takes our random number for it, and TRL's own probabilities.
"""

import random
from unittest.mock import patch

import torch
from trl import GRPOTrainer

from clpo_trl._sampling.engine import seed_of
from tests import rewards

_STOCK = GRPOTrainer._generate_single_turn


def generate(trainer, prompt_ids, *args, **kwargs):
    places = [divmod(row, trainer.num_generations) for row in range(len(prompt_ids))]
    generators = [random.Random(seed_of(trainer.args.seed, f"rollout/0/{story + 1}/1") + k) for story, k in places]

    def draw(probabilities, num_samples):
        shares = torch.tensor([[generator.random()] for generator in generators], dtype=torch.float64)
        return (probabilities.double().cumsum(-1) <= shares).sum(-1, keepdim=True)

    with patch.object(torch, "multinomial", draw):
        return _STOCK(trainer, prompt_ids, *args, **kwargs)


def __getattr__(name):
    """A command takes no patch, but it imports the rewards that its recipe names."""
    reward = getattr(rewards, name)
    if name.startswith("coin"):
        GRPOTrainer._generate_single_turn = generate
    return reward
