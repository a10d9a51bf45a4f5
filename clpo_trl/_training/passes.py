"""Deal groups to updates, and an update's rows to passes and ranks. The dealing is pure, so all ranks agree.

A row is its prompt and its completion, padded on the right. Causal attention never looks at what follows, so the model
needs no attention mask, and any mask would rule out the flash kernel. But where prompts are most of the work, rows
share them in a `Tree`.
"""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from clpo_trl._config import CLPOConfig
from clpo_trl._products import quick_products
from clpo_trl._training.kernels import models_in
from clpo_trl._training.tree import Tree, shared_lengths
from clpo_trl.methods._records import Row

_UNSCORED = -100
_PASS_COST = {"cpu": 64}
_ACCELERATOR_PASS_COST = 2048
"""In token slots. FSDP moves all the weights for each pass, and a GPU needs many tokens to be busy. An estimate."""
T = TypeVar("T")

_USUAL_RANKS = 8
"""Updates are sized to fill this many ranks. The real count must not matter, or the updates would depend on it."""


@dataclass(frozen=True)
class UpdateSize:
    """What the loss divides by. Gradients are averaged over the ranks, so rows and tokens are one rank's mean share."""

    rows: float
    tokens: float
    passes: int
    """If all were full."""
    limit: int
    """The most tokens that a row may have."""


@dataclass
class Pass:
    """This rank's part of one forward and backward pass. Column t of each tensor is about token t + 1."""

    rows: Sequence[Row]
    """Empty if the other ranks have them all. The tensors then hold only padding, so that this rank joins in."""
    update: UpdateSize
    inputs: dict[str, torch.Tensor]
    """For the model."""
    mask: torch.Tensor
    """True for the tokens that the model wrote."""
    sampler_log_probs: torch.Tensor | None
    """NaN where the sampler gave none."""
    old_log_probs: torch.Tensor | None = None
    """Of the policy that sampled. None if it has not been updated since."""
    reference_log_probs: torch.Tensor | None = None
    rewriting: bool = False
    """Its rows are rewrites, and not solutions."""
    tree: Tree | None = None

    def column(self, values: Sequence[Any], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A value for each row, shaped to combine with the tokens."""
        return torch.tensor(values or [0], dtype=dtype, device=self.mask.device)[:, None]

    def through(self, model: Any, accelerator: Any, **options: Any) -> Any:
        """The output of TRL's fused head: `log_probs`, and for the policy `entropy`. Both are 0 outside the mask."""
        options |= {"rewriting": True} if self.rewriting else {}
        with accelerator.autocast(), quick_products(model) if _is_plain_cpu(model, accelerator) else nullcontext():
            output = model(**self.tree.packed(self.inputs) if self.tree else self.inputs, fused_lm_head=True, **options)
        for name in output.keys() & {"log_probs", "entropy"}:  # virtual tokens add columns in front
            values = output[name]
            output[name] = self.tree.unpacked(values, self.mask) if self.tree else values[:, -self.mask.size(1) :]
        return output


def _is_plain_cpu(model: Any, accelerator: Any) -> bool:
    """Whether the layers run once and as they are. A checkpointed one runs again, and must then run alike."""
    state = accelerator.state
    plain = state.distributed_type == state.dynamo_plugin.backend == "NO" and state.mixed_precision == "no"
    return plain and state.device.type == "cpu" and not any(its.is_activation_checkpointing for its in models_in(model))


@dataclass(frozen=True)
class Update:
    passes: list[Pass]
    rows: int
    tokens: int
    """Of prompts and completions, on all ranks."""
    read: int
    """The same, but one that rows share counts once."""
    slots: int
    """Those and the padding."""

    def __add__(self, other: "Update") -> "Update":
        counts = self.rows + other.rows, self.tokens + other.tokens, self.read + other.read, self.slots + other.slots
        return Update(self.passes + other.passes, *counts)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How rows become passes, beyond what the config says."""

    pad_token_id: int
    limit: int
    """The most tokens of a completion."""
    peers: int
    """The rows of one of TRL's batches."""
    whole: bool
    """Whether the model must read a row's last token, which is otherwise only predicted."""
    as_in_trl: bool
    """Whether the loss has terms that TRL defines over one pass, so that the passes must be its own."""
    span: int
    """See `sharing_span`."""
    rewriting: bool = False


def build_update(rows: Sequence[Row], args: CLPOConfig, layout: Layout) -> Update:
    ranks, per_rank = args.world_size, args.per_device_train_batch_size
    # A masked row takes no place in a pass, but still counts as a row in the mean.
    masks = args.mask_truncated_completions and not layout.rewriting
    live = [row for row in rows if row.sample.length and not (masks and row.sample.truncated)]
    if args.loss_type == "bnpo":
        live = with_peer_lengths(live, len(rows), layout.peers)
    tokens = sum(row.sample.length for row in live)
    size = UpdateSize(len(rows) / ranks, tokens / ranks, -(-len(rows) // ranks // per_rank), layout.limit)

    def length(row: Row) -> int:
        return len(row.sample.prompt_ids) + len(row.sample.token_ids) - (not layout.whole)

    def width(row: Row) -> int:
        return length(row) + -length(row) % (args.pad_to_multiple_of or 1)

    may_share = layout.span and not (layout.whole or layout.as_in_trl or args.neftune_noise_alpha)
    if may_share and (update := _sharing_prompts(live, length, size, args, layout)):
        return replace(update, rows=len(rows))
    if layout.as_in_trl:  # full, and in order of completion length
        dealt = deal_passes(live, lambda row: row.sample.length, ranks, per_rank)
    else:
        cost = _PASS_COST.get(args.device.type, _ACCELERATOR_PASS_COST)
        dealt = deal_passes(live, width, ranks, per_rank, cost)
    mine = [[row for row in shares[args.process_index] if row] for shares in dealt]
    passes = [_collate(share, max(map(width, share), default=2), size, layout, args.device) for share in mine]
    return Update(passes, len(rows), tokens := sum(map(length, live)), tokens, token_slots(dealt, width))


def _sharing_prompts(
    rows: Sequence[Row], length: Callable[[Row], int], size: UpdateSize, args: CLPOConfig, layout: Layout
) -> Update | None:
    """Full passes in order of prompt, if their trees cost less than the rows would, even with no padding."""

    def prompts(share: Sequence[Row]) -> list[Any]:
        return [row.sample.prompt_ids for row in share]

    def tokens(share: Sequence[Row]) -> int:
        return sum(map(length, share)) - sum(shared_lengths(prompts(share)))

    def slots(share: Sequence[Row]) -> int:
        return (count := tokens(share)) + -count % (args.pad_to_multiple_of or 1)

    ordered, ranks, dealt = sorted(rows, key=lambda row: tuple(row.sample.prompt_ids)), args.world_size, []
    for start in range(0, len(rows), most := ranks * args.per_device_train_batch_size):
        chunk = ordered[start : start + most]
        each = -(-len(chunk) // ranks)
        dealt.append([chunk[rank * each :][:each] for rank in range(ranks)])
    widths = [max(map(slots, shares)) for shares in dealt]
    if ranks * sum(width * (1 + width / layout.span) for width in widths) >= sum(map(length, rows)):
        return None
    passes = []
    for share in (shares[args.process_index] for shares in dealt):
        batch = _collate(share, max(map(length, share), default=2), size, layout, args.device)
        batch.tree = Tree.of(prompts(share), list(map(length, share)), slots(share), batch.mask) if share else None
        passes.append(batch)
    read = sum(tokens(share) for shares in dealt for share in shares)
    return Update(passes, len(rows), sum(map(length, rows)), read, ranks * sum(widths))


def with_peer_lengths(live: Sequence[Row], rows: int, peers: int) -> list[Row]:
    """TRL's `bnpo` averages over the tokens of each batch of `peers` rows, which it fills in order of length.

    Each row takes that batch's mean length with it, so that it may then run in any pass, on any rank. Masked rows come
    last and have no tokens. A last batch that is not full weighs as much as its rows.
    """
    ordered = sorted(live, key=lambda row: row.sample.length, reverse=True)
    marked: list[Row] = []
    for start in range(0, len(ordered), peers):
        batch = ordered[start : start + peers]
        mean = sum(row.sample.length for row in batch) / min(peers, rows - start)
        marked += [replace(row, peer_length=mean) for row in batch]
    return marked


def weighed(rows: Sequence[Row], args: CLPOConfig) -> Sequence[Row]:
    """A group's rows. Under `average_by_prompt`, their number gives the group's weight, and not their length."""
    if not args.average_by_prompt:
        return rows
    tokens = sum(row.sample.length for row in rows if not (args.mask_truncated_completions and row.sample.truncated))
    return [replace(row, peer_length=tokens / len(rows)) for row in rows]


def _collate(rows: Sequence[Row], width: int, size: UpdateSize, layout: Layout, device: torch.device) -> Pass:
    """The model reads `width` tokens of each row."""
    whole = layout.whole
    samples, places = [row.sample for row in rows], width + (not whole)

    def laid_out(values: Sequence[Any], fill: float, dtype: Any, *depth: int) -> torch.Tensor:
        """Each row's values, which end where the row ends."""
        array = np.full((max(len(rows), 1), places, *depth), fill, dtype=dtype)
        for line, sample, its in zip(array, samples, values, strict=False):
            if its is not None:
                start = len(sample.prompt_ids) + len(sample.token_ids) - len(its)
                line[start:][tuple(map(slice, np.shape(its)))] = its
        # Not `Trainer._prepare_input`: under DeepSpeed it would round log-probabilities to bf16.
        return torch.from_numpy(array).to(device)

    texts = [np.concatenate([sample.prompt_ids, sample.token_ids]) for sample in samples]
    labels = laid_out([sample.token_ids for sample in samples], _UNSCORED, np.int64)
    for line, sample in zip(labels, samples, strict=False):
        line[len(sample.prompt_ids) :][sample.inserted.start : sample.inserted.stop] = _UNSCORED
    inputs = {"input_ids": laid_out(texts, layout.pad_token_id, np.int64)[:, :width]}
    inputs["labels" if whole else "shift_labels"] = labels[:, -width:]
    if depth := max((sample.candidates.shape[1] for sample in samples if sample.candidates is not None), default=0):
        inputs["support_ids"] = laid_out([sample.candidates for sample in samples], -1, np.int64, depth)[:, -width:]
    if whole:  # padding must not count towards the experts' load
        inputs["attention_mask"] = laid_out([np.ones_like(text) for text in texts], not rows, np.int64)
    reported = [sample.log_probs for sample in samples]
    log_probs = laid_out(reported, np.nan, np.float32)[:, 1:] if any(its is not None for its in reported) else None
    inputs = {name: its.contiguous() for name, its in inputs.items()}
    return Pass(rows, size, inputs, labels[:, 1:] != _UNSCORED, log_probs, rewriting=layout.rewriting)


def deal_updates(groups: Sequence[T], updates: int, group_size: int, seed: str) -> list[list[T]]:
    """Whole groups, at random, in shares as even as full passes allow. With too few, the last updates are empty."""
    shuffled = random.Random(seed).sample(groups, len(groups))
    block = _USUAL_RANKS // math.gcd(_USUAL_RANKS, group_size)
    if len(groups) < 2 * block * updates:
        block = 1  # blocks would make some updates twice the size of others
    return [[group for i, group in enumerate(shuffled) if i // block % updates == u] for u in range(updates)]


def deal_passes(
    rows: Sequence[T], length: Callable[[T], int], ranks: int, per_rank: int, pass_cost: int | None = None
) -> list[list[list[T | None]]]:
    """`result[p][r]` is rank r's rows in pass p, at most `per_rank` of them. None is an empty place.

    Each row of a pass costs as much as the longest, for which all ranks wait. So the rows are sorted, and a pass ends
    early where that saves more token slots than the `pass_cost` of a further one. Without a cost, passes are full.
    """
    ordered: list[T | None] = [*sorted(rows, key=length, reverse=True), *[None] * (-len(rows) % ranks)]
    widths = [length(row) for row in ordered[::ranks] if row is not None]
    starts = range(0, len(widths), per_rank) if pass_cost is None else _cheapest_starts(widths, per_rank, pass_cost)
    ends = [*starts[1:], len(widths)]
    chunks = [ordered[start * ranks : end * ranks] for start, end in zip(starts, ends, strict=False)]
    return [[chunk[rank::ranks] for rank in range(ranks)] for chunk in chunks]


def _cheapest_starts(widths: Sequence[int], most: int, pass_cost: int) -> list[int]:
    """Where to cut the falling widths into runs of at most `most`, by dynamic programming from the end."""
    best = {len(widths): (0, 0)}  # for each start: the cost of all that follows, and the length of its first run
    for start in reversed(range(len(widths))):
        sizes = range(1, min(most, len(widths) - start) + 1)
        best[start] = min((pass_cost + size * widths[start] + best[start + size][0], size) for size in sizes)
    starts, start = [], 0
    while start < len(widths):
        starts.append(start)
        start += best[start][1]
    return starts


def token_slots(passes: Sequence[Sequence[Sequence[T | None]]], length: Callable[[T], int]) -> int:
    """The tokens that these passes could have held."""
    flattened = [[row for rows in ranks for row in rows] for ranks in passes]
    return sum(len(rows) * max(length(row) for row in rows if row is not None) for rows in flattened)
