"""How much work a run is, and an estimate of how long it takes on H100s. docs/gpus.md explains the estimate."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from clpo_trl._commands import schedule
from clpo_trl._commands.options import Options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._commands.problems import Problems
from clpo_trl._config import CLPOConfig
from clpo_trl.methods import Needs, Round

DISK, START, REPLY, PLAIN_MEDIAN = 1e9, 180, 300, 800
THINKING_MEDIAN, SIGMA, MIXED, RIGHT = 8100, 0.6, 0.25, 0.38
"""From a record of Qwen3-8B on DAPO-Math-17k: its lengths, its share of mixed groups, and of right completions."""
_MOST_REPLAYED = 4096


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


def _call_seconds(engines: schedule.Engines, parts: Sequence[tuple[float, int, _Lengths]]) -> float:
    """Each part has a number of problems, and their samples and lengths. A group's samples are equally long."""
    scale, shuffler = max(1, sum(problems * size for problems, size, _ in parts) / _MOST_REPLAYED), random.Random(0)
    groups = [[n] * size for problems, size, lengths in parts for n in lengths.spread(round(problems / scale))]
    draws = (shuffler.sample(groups, len(groups)) for _ in range(4))
    return scale * fmean(engines.round([length for group in drawn for length in group]) for drawn in draws)


def hours_report(options: Options, model: ModelFacts, plan: Plan, completion_length: int) -> str:
    config, size = options.config, options.config.num_generations
    limit = config.interrupt_at or completion_length  # a forced answer is short
    lengths = _Lengths(median_length(options, model), limit)
    engines, lora = schedule.engines_of(config, model), options.model.use_peft
    gpus = config.world_size + engines.width * (config.use_vllm and config.vllm_mode == "server")
    generation = f"{engines.count} vLLM engine(s) of {engines.width} GPU(s), with room for {engines.cache:,} tokens"
    generation = generation if config.use_vllm else "generation without vLLM, from unsharded weights"

    problems, needs = config._problems_per_rollout, plan.needs
    kept = needs.kept or (RIGHT if needs.imitates else MIXED if config.filter_groups else 1)
    draws = min(1 + config.max_refills, math.ceil(1 / (kept * needs.groups)))

    def of(its: Round) -> _Lengths:
        return _Lengths(REPLY, its.max_tokens) if its.max_tokens else lengths

    trained = max(draws * problems * size * needs.groups * kept, config.generation_batch_size if config.replay else 0)
    calls: dict[str, list[tuple[float, int, _Lengths]]] = {}
    for name, its in plan.rounds.items():
        calls.setdefault("solve" if its.deferred else name, []).append((problems * its.usual, its.n or size, of(its)))
    row = fmean(schedule.row_seconds(config, model, lora, length) for length in lengths.spread(64))
    phases = {name: draws * _call_seconds(engines, parts) for name, parts in calls.items()}
    phases |= {"passes": trained * row / config.world_size, "the rest": schedule.other_seconds(model)}
    rollout, rollouts = sum(phases.values()), plan.rollouts
    if config.max_generated_tokens:
        tokens = draws * problems * sum(r.usual * (r.n or size) * fmean(of(r).spread(64)) for r in plan.rounds.values())
        rollouts = min(rollouts, math.ceil(config.max_generated_tokens / tokens))

    samples = config.num_generations_eval or size
    validation = sum(
        _call_seconds(engines, [(len(its), samples, lengths)]) for its in plan.problems.validation.values()
    )
    validations, checkpoints = (math.ceil(n * rollouts / plan.rollouts) for n in (plan.validations, plan.checkpoints))
    checkpoint = 16 * model.trainable / DISK  # two copies of the weights, and AdamW's two moments
    total = START + rollouts * rollout + validations * validation + checkpoints * checkpoint

    parts = ", ".join(f"{name} {seconds:,.0f}" for name, seconds in phases.items() if seconds >= 0.5)
    asked = ", ".join(f"{its.usual:.2g} x {name}" for name, its in plan.rounds.items() if its.usual)
    lines = [
        f"Time on {gpus} H100 GPU(s), an estimate: {_amount(total / 3600)} hours, {_amount(gpus * total / 3600)} "
        "GPU-hours",
        f"  {rollouts:,} rollouts of {rollout:,.0f} s" + (f": {parts}" if parts else ""),
        *([f"  {validations} validations of {validation:,.0f} s"] if validations else []),
        *([f"  {checkpoints} checkpoints of {checkpoint:,.0f} s, at {DISK / 1e9:.0f} GB/s"] if checkpoints else []),
        f"  Assumes a median completion of {lengths.median:,} tokens, so that {lengths.cut_off:.0%} reach the limit, "
        f"and {generation}.",
        f"  Assumes {draws} draw(s) a rollout, {kept:.0%} of groups trained on, and for each problem: {asked}."
        f"{' Replay fills the rest of each update.' * config.replay}"
        f"{' The wait for the teacher is not counted.' * bool(needs.teacher)}",
        f"  Assumes decoding at {schedule.BANDWIDTH / 1e12} TB/s and passes at {schedule.PASS_FLOPS / 1e12:.0f} "
        "TFLOP/s. The estimate has not been compared with a GPU, and a smaller card is several times slower.",
    ]
    if lengths.median == THINKING_MEDIAN and lengths.cut_off > 0.25 and not config.interrupt_at:
        lines.append(
            f"\nIf it thinks as long as Qwen3-8B on DAPO, {completion_length:,} tokens cut off {lengths.cut_off:.0%} "
            'of the completions. math_reward counts them wrong,\nso "hard" means "long". See interrupt_at.'
        )
    return "\n".join(lines)


def median_length(options: Options, model: ModelFacts) -> int:
    switch = (options.config.chat_template_kwargs or {}).get("enable_thinking", True)
    return THINKING_MEDIAN if switch and "<think>" in str(model.tokenizer.chat_template) else PLAIN_MEDIAN


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"
