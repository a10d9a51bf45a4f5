"""The loss of one pass: Eq. 2, with an advantage, a KL factor and an objective for each row.

With CLPO's features off and one update a rollout, it equals `GRPOTrainer`'s for each option, up to `MAX_KL_GAP`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from trl import GRPOTrainer

from clpo_trl._config import CLPOConfig
from clpo_trl._training.passes import Pass
from clpo_trl._training.tally import Tally
from clpo_trl.methods._records import Difficulty, Objective

MAX_KL_GAP = 8.0
"""The KL term pulls on a token with beta x e^gap, where the gap is how far the reference's log-probability exceeds the
policy's. Here that is 3 at the paper's beta, which is like a large advantage. Without a bound, a few tokens would be
the whole update after clipping, and a gap of 89 would overflow."""
MAX_LOGGED_KL_GAP = 20.0
SHAPING = 0.1


@dataclass(frozen=True)
class LossOptions:
    """As the trainer holds them for a pass. A callback may change them there."""

    args: CLPOConfig
    loss_type: str
    beta: float
    epsilon_low: float
    epsilon_high: float
    importance_sampling_level: str
    off_policy_mask_threshold: float | None
    top_entropy_quantile: float
    get_high_entropy_mask: Callable[[Tensor, Tensor, float], Tensor]
    entropy_coef: float
    use_adaptive_entropy: bool
    aux_loss_enabled: bool
    router_aux_loss_coef: float
    vllm_importance_sampling_correction: bool
    vllm_importance_sampling_mode: str
    vllm_importance_sampling_clip_min: float | None
    vllm_importance_sampling_clip_max: float | None


def pass_loss(batch: Pass, output: Any, options: LossOptions, last_entropy: float, tally: Tally) -> Tensor:
    """This pass's part of its update's loss."""
    log_probs, mask = output.log_probs, batch.mask
    old = log_probs.detach() if batch.old_log_probs is None else batch.old_log_probs
    if batch.rewriting:  # the other terms, and the statistics, are about solutions
        gain = _gain(batch, log_probs, old, options, Tally())
        return -(gain.where(mask, 0.0) * _token_weight(batch, options)).sum()
    if options.args.old_log_probs == "sampler" and batch.sampler_log_probs is not None:
        old = old.where(batch.sampler_log_probs.isnan(), batch.sampler_log_probs)
    selected = mask  # the tokens that get an objective and an entropy bonus
    if options.top_entropy_quantile < 1:
        selected = options.get_high_entropy_mask(output.entropy, mask, 1 - options.top_entropy_quantile)
    gain = _gain(batch, log_probs, old, options, tally) * selected
    if batch.reference_log_probs is not None:
        gain = gain - _kl_penalty(batch, log_probs, old, options, tally)
    loss = -(gain.where(mask, 0.0) * _token_weight(batch, options)).sum()

    tally.add("entropy", output.entropy, mask)
    if options.entropy_coef or options.use_adaptive_entropy:
        tally.add("policy_loss", loss * batch.update.passes, mask.any())
        tally.add("selected_entropy", output.entropy, selected)
        entropy = (output.entropy * selected).sum() / selected.sum().clamp(min=1)
        if not (options.use_adaptive_entropy and last_entropy > options.args.entropy_target):
            loss = loss - options.entropy_coef * entropy / batch.update.passes
    if options.aux_loss_enabled:
        tally.add("aux_loss", output.aux_loss, mask.any())
        loss = loss + options.router_aux_loss_coef * output.aux_loss * mask.any() / batch.update.passes
    return loss


def _gain(batch: Pass, log_probs: Tensor, old: Tensor, options: LossOptions, tally: Tally) -> Tensor:
    """What each token's objective would have the policy maximise."""
    advantages = batch.column([row.advantage for row in batch.rows])
    uses = {kind: batch.column([row.objective is kind for row in batch.rows], torch.bool) for kind in Objective}
    mask = batch.mask & (uses[Objective.CLIPPED] | uses[Objective.UNCLIPPED])
    correction, log_ratio = _sampler_correction(batch, old, mask, options, tally), (log_probs - old) * mask
    gain = _policy_gain(log_probs, log_ratio, advantages, correction, mask & uses[Objective.CLIPPED], options, tally)
    gain = torch.where(uses[Objective.UNCLIPPED], correction * advantages * log_ratio.exp(), gain)
    if (threshold := options.off_policy_mask_threshold) is not None:
        sampler = old if batch.sampler_log_probs is None else batch.sampler_log_probs
        gain = gain * GRPOTrainer.get_off_policy_mask(advantages, log_probs, sampler, mask, threshold)
    probs = log_probs.exp()
    gain = torch.where(uses[Objective.SHAPED], advantages * probs / (probs + SHAPING), gain)
    return torch.where(uses[Objective.CROSS_ENTROPY], advantages * log_probs, gain)


def _policy_gain(
    log_probs: Tensor,
    log_ratio: Tensor,
    advantages: Tensor,
    correction: Tensor,
    mask: Tensor,
    options: LossOptions,
    tally: Tally,
) -> Tensor:
    """The run's `loss_type`."""
    if options.loss_type == "vespo":  # its weight takes in the correction, and leaves out what that masks
        kept = mask & (correction > 0)
        shape = [getattr(options.args, f"vespo_{name}") for name in ("k_pos", "lambda_pos", "k_neg", "lambda_neg")]
        weight = GRPOTrainer.get_gamma_weights(advantages, log_ratio, kept, correction, *shape)
        tally.add("vespo/phi_seq_mean", weight, _live(mask))
        return weight * advantages * log_probs * kept

    by_sequence = options.importance_sampling_level == "sequence"
    ratio = (_row_mean(log_ratio, mask) if by_sequence else log_ratio).exp()
    counted = _live(mask) if by_sequence else mask
    least, most = 1 - options.epsilon_low, 1 + options.epsilon_high
    if options.loss_type == "cispo":
        tally.add("cispo_clip_ratio", (ratio > options.epsilon_high) & (advantages > 0), counted)
        return correction * ratio.detach().clamp(max=options.epsilon_high) * advantages * log_probs
    if options.loss_type == "sapo":
        sharpness = torch.where(advantages > 0, options.args.sapo_temperature_pos, options.args.sapo_temperature_neg)
        return correction * advantages * 4 / sharpness * torch.sigmoid(sharpness * (ratio - 1))

    capped = ratio if options.args.delta is None else ratio.clamp(max=options.args.delta)
    low, high = (capped < least) & (advantages < 0), (capped > most) & (advantages > 0)
    for name, clipped in (("low", low), ("high", high), ("region", low | high)):
        tally.add(f"clip_ratio/{name}_mean", clipped, counted)
    tally.add("clip_ratio/low_min", _row_mean(low, mask), _live(mask))
    tally.add("clip_ratio/high_max", _row_mean(high, mask), _live(mask))
    return correction * torch.minimum(capped * advantages, ratio.clamp(least, most) * advantages)


def _sampler_correction(batch: Pass, old: Tensor, mask: Tensor, options: LossOptions, tally: Tally) -> Tensor:
    """The bounded importance weight between the policy and vLLM, whose kernels give other probabilities."""
    is_in_ratio = options.args.old_log_probs == "sampler" and not batch.rewriting
    if batch.sampler_log_probs is None or is_in_ratio or not options.vllm_importance_sampling_correction:
        return torch.ones_like(old)
    known = mask & ~batch.sampler_log_probs.isnan()
    gap = (old - batch.sampler_log_probs).where(known, 0.0)
    level, _, remedy = options.vllm_importance_sampling_mode.partition("_")
    raw, counted = (gap.sum(1, keepdim=True).exp(), _live(mask)) if level == "sequence" else (gap.exp(), mask)
    least, most = options.vllm_importance_sampling_clip_min, options.vllm_importance_sampling_clip_max
    bounded = raw.clamp(least or 0.0, math.inf if most is None else most)
    weight = bounded if remedy == "truncate" else raw.where(raw == bounded, 0.0)

    for statistic in ("min", "mean", "max"):
        tally.add(f"sampling/importance_sampling_ratio/{statistic}", weight, counted)
        tally.add(f"sampling/raw_importance_sampling_ratio/{statistic}", raw, counted)
    for statistic in ("mean", "max"):
        tally.add(f"sampling/sampling_logp_difference/{statistic}", gap.abs(), known)
    tally.add("sampling/frac_modified_importance_sampling_ratio", raw != bounded, counted)
    return weight


def _kl_penalty(batch: Pass, log_probs: Tensor, old: Tensor, options: LossOptions, tally: Tally) -> Tensor:
    def estimate(bound: float) -> Tensor:
        # The reference is bounded rather than the gap, so that a token beyond the bound still has a gradient.
        gap = torch.minimum(batch.reference_log_probs, log_probs.detach() + bound) - log_probs
        return (gap.expm1() - gap) * ((log_probs - old).exp() if options.args.use_bias_correction_kl else 1.0)

    with torch.no_grad():
        logged = estimate(MAX_LOGGED_KL_GAP)
    tally.add("kl", logged, batch.mask)
    for level in Difficulty:
        members = batch.column([row.difficulty is level for row in batch.rows], torch.bool)
        tally.add(f"kl/{level}", logged, batch.mask & members)
    return options.beta * batch.column([row.kl_scale for row in batch.rows]) * estimate(MAX_KL_GAP)


def _token_weight(batch: Pass, options: LossOptions) -> Tensor | float:
    """Each loss type is a mean over the whole update, so it does not matter how the rows are split into passes."""
    rows = batch.update.rows
    if options.loss_type in ("grpo", "sapo"):
        return 1 / (rows * batch.mask.sum(1, keepdim=True).clamp(min=1))
    if options.loss_type == "bnpo" or (options.args.average_by_prompt and not batch.rewriting):
        return 1 / (rows * batch.column([row.peer_length for row in batch.rows]).masked_fill(~_live(batch.mask), 1.0))
    if options.loss_type == "dr_grpo":
        return 1 / (rows * batch.update.limit)
    return 1 / (rows if options.loss_type == "luspo" else batch.update.tokens)


def _live(mask: Tensor) -> Tensor:
    return mask.any(1, keepdim=True)


def _row_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
