"""One evaluation: check everything, draw the samples that are missing, and score them."""

import logging
import os
import sys
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from tqdm import tqdm

from clpo_trl._errors import InputError
from clpo_trl._evaluation import samples
from clpo_trl._evaluation.benchmarks import NAMES, Benchmark, load_benchmark, parse_specs, resembles
from clpo_trl._evaluation.options import EvalOptions, checked_options, resolve_settings
from clpo_trl._evaluation.problems import choose, read_math
from clpo_trl._evaluation.samples import BenchmarkPlan, Header, SampleKey, SavedSample
from clpo_trl._evaluation.sampling.placement import place_adapter, resolve_engine, visible_gpus, worker_devices
from clpo_trl._evaluation.sampling.workers import Job
from clpo_trl._evaluation.scoring import regrade, score
from clpo_trl._grading import self_check
from clpo_trl._nvidia import driver_fault
from clpo_trl._prompts import PLAIN_ENDING
from clpo_trl._runs.model_settings import FILE_NAME as SETTINGS_FILE
from clpo_trl._runs.models import find_model

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 30  # In a log file.
_OF_ROOM = ("max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes", "enforce_eager")
"""Arguments of vLLM that change no more than a batch does. One may need them to resume on a smaller GPU."""


def evaluate(model: str | os.PathLike[str] | None = None, **options: Any) -> dict[str, Any]:
    """Score a model on benchmarks, as `clpo eval` does, and return what `results.json` holds.

    Args:
        model: A Hub id, a checkpoint or a LoRA adapter. Leave it out to regrade a file of `samples`.
        **options: The flags of `clpo eval --help`, by name. `benchmarks` and `output_dir` are required with a model.

    Raises:
        InputError: If an option, the model or the data is wrong.
    """
    asked = checked_options({"model": model, **options})
    if asked.samples is not None:
        return regrade(asked.samples, asked.output_dir, asked.lenient)
    return _sample_and_score(asked)


def _sample_and_score(options: EvalOptions) -> dict[str, Any]:
    benchmarks = _load_benchmarks(options)
    model = find_model(options.model, options.revision)
    trained = model.settings()
    settings = resolve_settings(options, trained)
    if trained.instruction is None and options.instruction is None:
        logger.info("The model does not record its instruction, so the default is used. --instruction sets another.")
    with samples.claim(options.output_dir) as folder:
        path = folder / samples.FILE_NAME
        earlier, done = samples.earlier_work(path, benchmarks)
        recorded = {"model_fingerprint": model.fingerprint(), **asdict(settings)}
        recorded = {key: value for key, value in recorded.items() if value or key not in samples.ONLY_IF_SET}
        if levers := {key: value for key, value in (options.vllm_engine_kwargs or {}).items() if key not in _OF_ROOM}:
            recorded["vllm_engine_kwargs"] = levers
        samples.refuse_other_settings(path, earlier, recorded)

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

        lenient = bool(trained.lenient) if options.lenient is None else options.lenient
        doubtful = {*NAMES, *trained.unscreened} - {*trained.screened} if model.holding(SETTINGS_FILE) else set()
        plans = {
            b.name: BenchmarkPlan(
                b.source, options.num_samples, [p.id for p in b.problems], b.left_out, b.name in doubtful
            )
            for b in benchmarks
        }
        header = Header(options.model, recorded, lenient, {**(earlier.benchmarks if earlier else {}), **plans})
        wanted = _missing(benchmarks, options.num_samples, done)
        total = options.num_samples * sum(len(benchmark.problems) for benchmark in benchmarks)
        logger.info("Settings: %s", ", ".join(f"{key}={value!r}" for key, value in recorded.items()))
        logger.info("%d of %d samples are already saved in %s.", total - len(wanted), total, path)
        with samples.open_for_samples(path, header) as file:
            if wanted:
                job = Job(model, settings, engine, codec.tokenizer, codec.interruption)
                drawn = draw(wanted, codec, job, worker_devices(engine, gpus), folder / ".merged")
                pause = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_REPORTS
                with closing(drawn):  # Stops the workers after Ctrl-C or a full disk.
                    for sample in tqdm(drawn, total=total, initial=total - len(wanted), mininterval=pause):
                        samples.append(file, asdict(sample))
                        done.add(sample.key)
        return score(_finished(header, done), samples.read_samples(path), folder)


def _load_benchmarks(options: EvalOptions) -> list[Benchmark]:
    """Every fault at once, since each try may download for minutes."""
    benchmarks, faults = [], []
    for spec in parse_specs(options.benchmarks):
        try:
            benchmark = load_benchmark(spec, options, options.seed)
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
    if faults or not benchmarks:
        raise InputError("\n".join(faults) or "--benchmarks names nothing. Give paper, a name or a file.")
    return benchmarks


def _missing(benchmarks: list[Benchmark], num_samples: int, done: set[SampleKey]) -> list[SavedSample]:
    """The samples that are still to be drawn, each with an empty completion."""
    return [
        SavedSample(benchmark.name, problem.id, index, problem.text, problem.gold, problem.rule, "", False)
        for benchmark in benchmarks
        for problem in benchmark.problems
        for index in range(num_samples)
        if (benchmark.name, problem.id, index) not in done
    ]


def _finished(header: Header, done: set[SampleKey]) -> Header:
    """Benchmarks from earlier commands stay in the results, unless they were left half done."""
    finished = {}
    for name, plan in header.benchmarks.items():
        if done.issuperset(header.planned(name)):
            finished[name] = plan
        else:
            logger.warning("%s is unfinished, and not in the results. Name it in --benchmarks to finish it.", name)
    return replace(header, benchmarks=finished)
