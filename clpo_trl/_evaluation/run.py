"""One evaluation: check everything, draw the samples that are missing, and score them."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from clpo_trl._errors import InputError
from clpo_trl._evaluation import samples
from clpo_trl._evaluation.benchmarks import NAMES, Spec, load_benchmark, parse_specs, resembles
from clpo_trl._evaluation.options import EvalOptions, checked_options, resolve_settings
from clpo_trl._evaluation.own_data import Reading
from clpo_trl._evaluation.problems import Benchmark, choose, read_math
from clpo_trl._evaluation.rewards import Rewards, rewards_for
from clpo_trl._evaluation.samples import BenchmarkPlan, Header, Plans, SampleKey, SavedSample
from clpo_trl._evaluation.sampling.placement import place_adapter, resolve_engine, visible_gpus, worker_devices
from clpo_trl._evaluation.sampling.workers import Job
from clpo_trl._evaluation.scoring import regrade, score
from clpo_trl._grading import self_check
from clpo_trl._nvidia import driver_fault
from clpo_trl._prompts import PLAIN_ENDING
from clpo_trl._runs.checkpoints import all_checkpoints
from clpo_trl._runs.model_settings import FILE_NAME as SETTINGS_FILE
from clpo_trl._runs.models import find_model
from clpo_trl._runs.reward_names import name_of, note_as_own

logger = logging.getLogger(__name__)

FINAL = "final"
_SECONDS_BETWEEN_REPORTS = 30  # In a log file.
_OF_ROOM = ("max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes", "enforce_eager")
"""Arguments of vLLM that change no more than a batch does. One may need them to resume on a smaller GPU."""


def evaluate(model: str | os.PathLike[str] | None = None, **options: Any) -> dict[str, Any]:
    """Score a model on benchmarks, as `clpo eval` does, and return what `results.json` holds.

    Args:
        model: A Hub id, a checkpoint or a LoRA adapter. Leave it out to regrade a file of `samples`.
        **options: The flags of `clpo eval --help`, by name. `benchmarks` and `output_dir` are required with a model.
            `reward_funcs` takes the functions themselves too. With `checkpoints`, the results of each model come under
            its name: `checkpoint-10`, and so on to `final`.

    Raises:
        InputError: If an option, the model or the data is wrong.
    """
    given = options.pop("reward_funcs", None) or []
    given = list(given) if isinstance(given, list | tuple) else [given]
    names = [name_of(one) if callable(one) else one for one in given]  # a worker could not be sent a closure
    asked = checked_options({"model": model, "reward_funcs": names or None, **options})
    if asked.samples is not None:
        return regrade(asked, given)
    if asked.checkpoints:
        return {name: _sample_and_score(its, given) for name, its in _for_each_checkpoint(asked).items()}
    return _sample_and_score(asked, given)


def _for_each_checkpoint(options: EvalOptions) -> dict[str, EvalOptions]:
    run, output = Path(options.model).expanduser(), Path(options.output_dir).expanduser()
    # The Trainer writes its state after the weights, so a save that was cut short has none.
    found = [path for path in all_checkpoints(run) if (path / "trainer_state.json").exists()]
    if not found:
        raise InputError(f"--checkpoints needs a run's folder as --model, and {options.model} has no checkpoint in it.")
    if output.resolve() == run.resolve():
        raise InputError(f"The results would be written into the checkpoints. Use --output_dir {run / 'eval'}.")
    each = {path.name: replace(options, model=str(path), output_dir=str(output / path.name)) for path in found}
    if any(run.glob("*config.json")):
        each[FINAL] = options
    for its in each.values():
        find_model(its.model)  # Not after hours of sampling.
    return each


def _sample_and_score(options: EvalOptions, given: Sequence[Any]) -> dict[str, Any]:
    specs = parse_specs(options.benchmarks)
    if not specs:
        raise InputError("--benchmarks names nothing. Give paper, a name or a file.")
    model = find_model(options.model, options.revision, whole=False)  # A fault in the data need not wait for weights.
    trained = model.settings()
    settings = resolve_settings(options, trained)
    lenient = bool(trained.lenient) if options.lenient is None else options.lenient
    own = {spec.name for spec in specs if not spec.read}
    if given and not own:
        logger.warning("A built-in benchmark keeps its own grading. --reward_funcs is for your own data.")
    rewards = rewards_for(model, options, given, lenient) if own or given else None
    grader = rewards.grader if rewards else None
    benchmarks = _load_benchmarks(specs, options, Reading.of(options, settings, trained, rewards))
    if trained.instruction is None and options.instruction is None and not all(one.as_is for one in benchmarks):
        say = logger.warning if model.holding(SETTINGS_FILE) else logger.info
        say("The model does not record its instruction, so the default is used. --instruction sets another.")
    doubtful = {*NAMES, *trained.unscreened} - {*trained.screened} if model.holding(SETTINGS_FILE) else set()
    plans = {
        one.name: BenchmarkPlan.of(one, options.num_samples, one.name in doubtful, grader if one.name in own else None)
        for one in benchmarks
    }
    model = find_model(options.model, options.revision)

    with samples.claim(options.output_dir) as folder:
        path = folder / samples.FILE_NAME
        earlier, done = samples.earlier_work(path, benchmarks, plans)
        recorded = {"model_fingerprint": model.fingerprint(), **asdict(settings)}
        recorded = {key: value for key, value in recorded.items() if value or key not in samples.ONLY_IF_SET}
        if levers := {key: value for key, value in (options.vllm_engine_kwargs or {}).items() if key not in _OF_ROOM}:
            recorded["vllm_engine_kwargs"] = levers
        samples.refuse_other_settings(path, earlier, recorded)
        plans = _finished(earlier, done, plans) | plans
        by_rewards = _checked_rewards(plans, rewards, folder, lenient)

        # From here on torch is imported, which takes seconds.
        if fault := driver_fault():
            raise InputError(fault)
        gpus = visible_gpus()
        engine = place_adapter(resolve_engine(options, gpus), model, options.dtype)
        recorded |= {"backend": engine.backend, "dtype": engine.dtype}
        if model.adapter and engine.backend == "vllm":
            recorded["adapter"] = "merged" if engine.merge_adapter else "unmerged"
        from clpo_trl._evaluation.sampling.draw import Codec, draw

        codec = Codec(model, settings, engine.trust_remote_code)
        if codec.is_base_model:
            recorded["prompt_ending"] = PLAIN_ENDING
        samples.refuse_other_settings(path, earlier, recorded)
        self_check()  # Not after hours of sampling.

        wanted = _missing(benchmarks, options.num_samples, done)
        total = options.num_samples * sum(len(benchmark.problems) for benchmark in benchmarks)
        logger.info("Settings of %s: %s", options.model, ", ".join(f"{key}={its!r}" for key, its in recorded.items()))
        logger.info("%d of %d samples are already saved in %s.", total - len(wanted), total, path)
        header = Header(options.model, recorded, lenient, (earlier.benchmarks if earlier else {}) | plans)
        with samples.open_for_samples(path, header) as file:
            if wanted:
                job = Job(model, settings, engine, codec.tokenizer, codec.interruption)
                drawn = draw(wanted, codec, job, worker_devices(engine, gpus), folder / ".merged", by_rewards)
                pause = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_REPORTS
                with closing(drawn):  # Stops the workers after Ctrl-C or a full disk.
                    for sample in tqdm(drawn, total=total, initial=total - len(wanted), mininterval=pause):
                        samples.append(file, asdict(sample))
        return score(replace(header, benchmarks=plans), samples.read_samples(path), folder, by_rewards)


def _load_benchmarks(specs: list[Spec], options: EvalOptions, reading: Reading) -> list[Benchmark]:
    """Every fault at once, since each try may download for minutes."""
    benchmarks, faults = [], []
    for spec in specs:
        try:
            benchmark = load_benchmark(spec, options, options.seed, reading)
        except InputError as error:
            faults.append(str(error))
            continue
        if not spec.read and (meant := resembles(spec.name)) and meant.read is not read_math:
            logger.warning(
                "%s is graded as your own data. For the benchmark's conventions, write %s=%s.",
                *(spec.name, meant.name, spec.source),
            )
        chosen = choose(benchmark.problems, options.limit)
        beyond = len(benchmark.problems) - len(chosen)
        left_out = {**benchmark.left_out, **({"limit": beyond} if beyond else {})}
        benchmarks.append(replace(benchmark, problems=chosen, left_out=left_out))
    if faults and benchmarks:
        faults.append(f"These can be read: {' '.join(benchmark.name for benchmark in benchmarks)}.")
    if faults:
        raise InputError("\n".join(faults))
    return benchmarks


def _missing(benchmarks: list[Benchmark], num_samples: int, done: set[SampleKey]) -> list[SavedSample]:
    """The samples that are still to be drawn, each with an empty completion."""
    return [
        SavedSample(benchmark.name, one.id, index, one.text, one.gold, one.rule, "", False, prompt=one.prompt)
        for benchmark in benchmarks
        for one in benchmark.problems
        for index in range(num_samples)
        if (benchmark.name, one.id, index) not in done
    ]


def _finished(earlier: Header | None, done: set[SampleKey], asked: Plans) -> Plans:
    """Benchmarks from earlier commands stay in the results, unless they were left half done."""
    finished = {}
    for name, plan in earlier.benchmarks.items() if earlier else ():
        if name in asked or done.issuperset(plan.keys(name)):
            if name not in asked and "<" in str(plan.grader):  # which two lambdas or partials have in common
                raise InputError(
                    f"The folder also holds {name}, and no import path leads to its grader, {plan.grader}. Change "
                    f"--output_dir, or name {name} in --benchmarks to grade it anew."
                )
            finished[name] = plan
        else:
            logger.warning("%s is unfinished, and not in the results. Name it in --benchmarks to finish it.", name)
    return finished


def _checked_rewards(plans: Plans, rewards: Rewards | None, folder: Path, lenient: bool) -> dict[str, Rewards]:
    """Of each benchmark that has any. One from an earlier command keeps its own."""
    found = {}
    for name, plan in plans.items():
        if plan.grader:
            if rewards and rewards.grader.reward_funcs == plan.grader.reward_funcs:
                found[name] = replace(rewards, grader=plan.grader)
                note_as_own(folder, plan.grader.reward_funcs)
            else:
                found[name] = Rewards.stored(plan.grader, folder, plan.grader.reward_funcs, lenient)
            found[name] = found[name].able(name, plan.rows)
    return found
