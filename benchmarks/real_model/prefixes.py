"""Read each distinct start of a pass's rows once. The log-probabilities and the gradient stay what they were.

A prompt here is three times as long as its completions, and a group's rows all start with it.
"""

from typing import Any

import torch
from torch import Tensor

_UNSCORED = -100


def share_prefixes(model: Any) -> None:
    """For `CLPOTrainer`'s passes through TRL's fused head, whose rows are padded on the right and have no mask."""
    read = model.forward

    def forward(input_ids: Tensor, shift_labels: Tensor, **options: Any) -> Any:
        scored = shift_labels != _UNSCORED
        inputs, nodes = _tree(input_ids, scored)

        def only_scored(module: Any, arguments: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, nodes]

        with model.base_model.register_forward_hook(only_scored):
            output = read(**inputs, shift_labels=shift_labels[scored][None], **options)
        for name in output.keys() & {"log_probs", "entropy"}:
            output[name] = output[name].new_zeros(scored.shape).masked_scatter(scored, output[name])
        return output

    model.forward = forward


def _tree(input_ids: Tensor, scored: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """One row in which each token sees those that lead to it, and where in it each scored place lies."""
    nodes: dict[tuple[int, ...], int] = {}
    paths = [
        torch.tensor([nodes.setdefault(tuple(row[: end + 1]), len(nodes)) for end in range(int(its.nonzero()[-1]) + 1)])
        for row, its in zip(input_ids.tolist(), scored, strict=True)
    ]
    sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
    for path in paths:  # a node's number is above those of all that lead to it
        sees[path[:, None], path] = True
    tokens, places = torch.tensor([(start[-1], len(start) - 1) for start in nodes]).T
    inputs = {"input_ids": tokens[None], "position_ids": places[None], "attention_mask": sees.tril()[None, None]}
    return inputs, torch.cat([path[its[: len(path)]] for path, its in zip(paths, scored, strict=True)])
