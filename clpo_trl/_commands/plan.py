"""How much work a run is, and an estimate of how long it takes on H100s. docs/gpus.md explains the estimate."""

import math
import random
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean

from clpo_trl._commands.memory import cache_tokens, kv_bytes
from clpo_trl._commands.options import Options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._commands.problems import Problems
from clpo_trl._config import CLPOConfig
from clpo_trl.methods import Needs, Round

BANDWIDTH = 2.7e12
"""Bytes a second from the GPU's memory, which is what limits decoding."""
FLOPS = 200e12
"""Of a pass, with its padding."""
DISK = 1e9
STEP, TENSOR_PARALLEL_STEP, TRANSFORMERS_LAYER = 1e-3, 0.7e-3, 0.8e-3
"""Seconds that a decoding step takes beyond its reading."""
START = 180
PROMPT, REPLY = 150, 300
THINKING_MEDIAN, PLAIN_MEDIAN, SIGMA = 8192, 800, 0.8
MIXED, RIGHT = 1 / 3, 1 / 2
"""Our guess at the share of groups that pass the filter, and of completions that are right."""


@dataclass(frozen=True)
class Plan:
    config: CLPOConfig
    problems: Problems
    needs: Needs

    @property
    def rounds(self) -> Mapping[str, Round]:
        return self.needs.rounds or {"solve": Round()}

    @property
    def steps(self) -> int:
        config = self.config
        per_epoch = len(self.problems.train) // config._problems_per_rollout * config._steps_per_rollout
        return int(config.max_steps if config.max_steps > 0 else math.ceil(config.num_train_epochs * per_epoch))

    @property
    def rollouts(self) -> int:
        return math.ceil(self.steps / self.config._steps_per_rollout)

    @property
    def validations(self) -> int:
        return int(self._times(self.config.eval_strategy, self.config.eval_steps) + self.config.eval_on_start)

    @property
    def checkpoints(self) -> int:
        return self._times(self.config.save_strategy, self.config.save_steps)

    def _times(self, strategy: str, interval: float | None) -> int:
        if strategy == "steps" and interval:
            return math.ceil(self.steps / (interval if interval >= 1 else math.ceil(self.steps * interval)))
        epochs = self.rollouts / (len(self.problems.train) // self.config._problems_per_rollout)
        return math.ceil(epochs) if strategy == "epoch" else 0

    def summary(self) -> str:
        config, budget = self.config, self.config.max_generated_tokens
        return (
            f"Plan: {self.rollouts:,} rollouts of {config._problems_per_rollout} problems x {config.num_generations} "
            f"completions; {config._steps_per_rollout} update(s) a rollout, {self.steps:,} in all; "
            f"{config.world_size} process(es)"
            + (f"; up to {config.max_refills} refill(s) a rollout" if config.max_refills else "")
            + (f"; or until {budget:,} tokens are generated" if budget else "")
        )

    def details(self, completion_length: int) -> str:
        config = self.config
        problems, size = config._problems_per_rollout, config.num_generations
        groups = problems * math.ceil(self.needs.groups)
        kept = groups + (problems - 1 if config.max_refills else 0)  # a refill may add to a batch that is nearly full
        rows = math.ceil(kept / config._updates_per_rollout) * size
        passes = math.ceil(rows / (config.world_size * config.per_device_train_batch_size))
        per_draw = problems * sum(
            r.most * (r.n or size) * (r.max_tokens or completion_length) for r in self.rounds.values()
        )
        per_rollout = per_draw * (1 + config.max_refills)
        total = per_rollout * self.rollouts
        if config.max_generated_tokens:
            total = min(total, config.max_generated_tokens + per_rollout)
        lines = [
            f"  An update has at most {rows} completions, in at most {passes} passes of "
            f"{config.per_device_train_batch_size} per process.",
            f"  Generated tokens: at most {per_rollout:,} a rollout, {total:,} in all.",
        ]
        if not self.needs.rounds:
            lines.append("  All figures count one group for each problem, since the method's `needs` names no rounds.")
        if self.validations:
            validated = sum(map(len, self.problems.validation.values()))
            each = validated * (config.num_generations_eval or size) * completion_length
            lines.append(f"  {self.validations} validations generate at most {each * self.validations:,} more.")
        return "\n".join(lines)


@dataclass(frozen=True)
class _Lengths:
    """Of completions: log-normal, and cut off at the limit."""

    median: int
    limit: int

    def spread(self, count: int) -> list[int]:
        normal = NormalDist(math.log(self.median), SIGMA)
        return [min(self.limit, math.ceil(math.exp(normal.inv_cdf((i + 0.5) / count)))) for i in range(count)]

    @property
    def cut_off(self) -> float:
        return 1 - NormalDist(math.log(self.median), SIGMA).cdf(math.log(self.limit))


@dataclass(frozen=True)
class _Engines:
    """What generates: `count` engines, each of which runs up to `slots` sequences that fit its `cache` of tokens."""

    count: int
    slots: float
    cache: float
    step: float
    cached_token: float
    """What each cached token adds to a step's seconds."""
    padded: bool = False
    """A finished sequence stays in the batch."""

    def seconds(self, problems: float, samples: int, lengths: _Lengths) -> float:
        """Of one round, which waits for its slowest engine. A problem's completions are taken to be equally long."""
        if not round(problems):
            return 0.0
        groups, shuffler, rounds = lengths.spread(round(problems)), random.Random(0), []
        for _ in range(8):
            shuffler.shuffle(groups)
            rows = [length for length in groups for _ in range(samples)]
            each = math.ceil(len(rows) / self.count)
            rounds.append(max(self.decode(rows[start : start + each]) for start in range(0, len(rows), each)))
        return fmean(rounds)

    def decode(self, lengths: list[int]) -> float:
        longest = max(lengths)
        if self.padded:
            return longest * (self.step + len(lengths) * (PROMPT + longest / 2) * self.cached_token)
        queue, stride, seconds = deque((0, length) for length in lengths), math.ceil(longest / 32), 0.0
        while queue:  # in order of arrival, and whatever does not fit waits
            running = [queue.popleft()]
            cached = PROMPT + running[0][0] + stride / 2
            while queue and len(running) < self.slots:
                if cached + (more := PROMPT + queue[0][0] + stride / 2) > self.cache:
                    break
                cached += more
                running.append(queue.popleft())
            seconds += stride * (self.step + cached * self.cached_token)
            queue.extendleft((done + stride, length) for done, length in reversed(running) if done + stride < length)
        return seconds


def hours_report(options: Options, model: ModelFacts, plan: Plan, completion_length: int) -> str:
    config, size = options.config, options.config.num_generations
    lengths = _Lengths(THINKING_MEDIAN if _thinks(options, model) else PLAIN_MEDIAN, completion_length)
    engines, gpus, generation = _engines(options, model)

    problems, needs = config._problems_per_rollout, plan.needs
    kept = needs.kept or (RIGHT if needs.imitates else MIXED if config.filter_groups else 1)
    draws = min(1 + config.max_refills, math.ceil(1 / (kept * needs.groups)))

    def of(its: Round) -> _Lengths:
        return _Lengths(REPLY, its.max_tokens) if its.max_tokens else lengths

    trained = max(draws * problems * size * needs.groups * kept, config.generation_batch_size if config.replay else 0)
    phases = {
        **{name: draws * engines.seconds(problems * r.usual, (r.n or size), of(r)) for name, r in plan.rounds.items()},
        "passes": trained * _flops_per_row(options, model, lengths) / (FLOPS * config.world_size),
        "the rest": model.parameters / 1e9,  # mostly the weights' way to vLLM
    }
    rollout, rollouts = sum(phases.values()), plan.rollouts
    if config.max_generated_tokens:
        tokens = draws * problems * sum(r.usual * (r.n or size) * fmean(of(r).spread(64)) for r in plan.rounds.values())
        rollouts = min(rollouts, math.ceil(config.max_generated_tokens / tokens))

    samples = config.num_generations_eval or size
    batch = max(1, config.per_device_eval_batch_size * config.world_size // samples)
    batches = sum(math.ceil(len(rows) / batch) for rows in plan.problems.validation.values())
    validation = batches * engines.seconds(batch, samples, lengths)
    validations, checkpoints = (math.ceil(n * rollouts / plan.rollouts) for n in (plan.validations, plan.checkpoints))
    checkpoint = 16 * model.trainable / DISK  # two copies of the weights, and AdamW's two moments
    total = START + rollouts * rollout + validations * validation + checkpoints * checkpoint

    parts = ", ".join(f"{name} {seconds:,.0f}" for name, seconds in phases.items() if seconds >= 0.5)
    calls = ", ".join(f"{its.usual:.2g} x {name}" for name, its in plan.rounds.items() if its.usual)
    lines = [
        f"Time on {gpus} H100 GPU(s), an estimate: {_amount(total / 3600)} hours, {_amount(gpus * total / 3600)} "
        "GPU-hours",
        f"  {rollouts:,} rollouts of {rollout:,.0f} s" + (f": {parts}" if parts else ""),
        *([f"  {validations} validations of {validation:,.0f} s"] if validations else []),
        *([f"  {checkpoints} checkpoints of {checkpoint:,.0f} s, at {DISK / 1e9:.0f} GB/s"] if checkpoints else []),
        f"  Assumes a median completion of {lengths.median:,} tokens, so that {lengths.cut_off:.0%} reach the limit, "
        f"and {generation}.",
        f"  Assumes {draws} draw(s) a rollout, {kept:.0%} of groups trained on, and for each problem: {calls}."
        f"{' Replay fills the rest of each update.' * config.replay}"
        f"{' The wait for the teacher is not counted.' * bool(needs.teacher)}",
        f"  Assumes decoding at {BANDWIDTH / 1e12} TB/s and passes at {FLOPS / 1e12:.0f} TFLOP/s. The estimate has not "
        "been compared with a GPU.",
    ]
    if lengths.median == THINKING_MEDIAN and lengths.cut_off > 0.25:
        amount = "half" if round(lengths.cut_off, 1) == 0.5 else f"{lengths.cut_off:.0%}"
        lines.append(
            f"\nA guess: with thinking on, {completion_length:,} tokens may cut off {amount} of the completions. They "
            'count as wrong,\nso "hard" would then mean "long". Watch completions/clipped_ratio in the first rollouts.'
        )
    return "\n".join(lines)


def _thinks(options: Options, model: ModelFacts) -> bool:
    switch = (options.config.chat_template_kwargs or {}).get("enable_thinking", True)
    return bool(switch) and "<think>" in str(model.tokenizer.chat_template)


def _multiplied(model: ModelFacts) -> int:
    """The parameters that each token meets. The input embedding is only looked up."""
    shape = model.config.get_text_config()
    tied = getattr(shape, "tie_word_embeddings", False)
    return model.parameters - (0 if tied else getattr(shape, "vocab_size", 0) * getattr(shape, "hidden_size", 0))


def _engines(options: Options, model: ModelFacts) -> tuple[_Engines, int, str]:
    """The engines, how many GPUs the run pays for, and the assumption in words."""
    config, ranks = options.config, options.config.world_size
    weights, token = 2 * _multiplied(model) / BANDWIDTH, kv_bytes(model) / BANDWIDTH
    if not config.use_vllm:
        launches = TRANSFORMERS_LAYER * getattr(model.config.get_text_config(), "num_hidden_layers", 0)
        # Each step also copies the cache, to make it one token longer.
        engines = _Engines(ranks, math.inf, math.inf, max(weights, launches), 3 * token, padded=True)
        return engines, ranks, "generation without vLLM, from unsharded weights"
    if config.vllm_mode == "server":
        width = min(ranks, 8)
        count, gpus, slots, share = 1, ranks + width, 1024, 0.9
        words = f"a vLLM server on {width} of the GPUs"
    else:
        width, share = config.vllm_tensor_parallel_size, config.vllm_gpu_memory_utilization
        count, gpus, slots = ranks // width, ranks, config.generation_batch_size * width // ranks
        words = f"{count} vLLM engine(s)"
    cache = cache_tokens(model, share, width)
    step = weights / width + STEP + (TENSOR_PARALLEL_STEP if width > 1 else 0)
    return _Engines(count, slots, cache, step, token / width), gpus, f"{words} with room for {cache:,} tokens"


def assumed_step(options: Options, model: ModelFacts, rows: int, length: int) -> float:
    """The seconds of a decoding step, on average, as one engine writes `rows` completions of this length."""
    return _engines(options, model)[0].decode([length] * rows) / length


def assumed_pass(options: Options, model: ModelFacts, tokens: int) -> float:
    """The seconds of a forward and a backward pass over one row."""
    return _forwards_in_training(options) * _forward_flops(model, tokens) / FLOPS


def _flops_per_row(options: Options, model: ModelFacts, lengths: _Lengths) -> float:
    """All the passes over one trained completion, counted in forward passes."""
    config, training = options.config, _forwards_in_training(options)
    forward = fmean(_forward_flops(model, n + PROMPT) for n in lengths.spread(64))
    sampling_policy = 1 if config.num_iterations > 1 else 1 - 1 / config._updates_per_rollout
    has_ratio = not config._imitates or bool(config.beta and config.use_bias_correction_kl)
    return float(forward * (training * config.num_iterations + sampling_policy * has_ratio + bool(config.beta)))


def _forward_flops(model: ModelFacts, tokens: int) -> int:
    shape = model.config.get_text_config()
    attention = 2 * getattr(shape, "num_hidden_layers", 0) * getattr(shape, "hidden_size", 0)
    return tokens * (2 * _multiplied(model) + attention * tokens)


def _forwards_in_training(options: Options) -> int:
    return (2 if options.model.use_peft else 3) + bool(options.config.activation_checkpointing)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"
