"""One process of `clpo probe`: sample, rewrite and resample as a run would, and train nothing."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from clpo_trl._commands.findings import advice, findings
from clpo_trl._commands.options import Options, parse_options
from clpo_trl._commands.preflight import Preflight, machine_faults, preflight, teacher_faults
from clpo_trl._commands.probe_methods import Control, Forcing, Probe
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._hub import offline_if_unreachable
from clpo_trl._options import import_path
from clpo_trl._processes.ranks import on_main, raise_together
from clpo_trl._processes.signals import tell_launcher
from clpo_trl._runs import log
from clpo_trl._runs.probe_file import FILE_NAME, as_text, write_probe
from clpo_trl._runs.settings import logged_settings
from clpo_trl._sampling.driver import Rollout
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader
from clpo_trl.methods import Problem
from clpo_trl.methods._advantages import classify

_DESCRIPTION = (
    "Find out whether CLPO would help this model on this data, with no training. It takes the options of `clpo train`."
)
WITHOUT_TRAINING = {
    **{"beta": 0.0, "hard_kl_scale": 1.0, "non_hard_kl_scale": 1.0, "sync_ref_model": False},
    **{"push_to_hub": False, "report_to": "none", "log_completions": False, "deepspeed": None, "fsdp": None},
    **{"save_strategy": "no", "eval_strategy": "no", "eval_on_start": False, "load_best_model_at_end": False},
    **{"validation_sets": [], "metric_for_best_model": None},
    # The question is what rewriting would do, also for a recipe that has it switched off.
    **{"method": import_path(Probe), "replay": False},
}


def run_probe(flags: dict[str, Any]) -> None:
    options = parse_options("probe", _DESCRIPTION, flags, fixed=WITHOUT_TRAINING)
    config, folder = options.config, Path(options.config.output_dir)
    faults = machine_faults(options)
    raise_together(InputError(" ".join(faults)) if faults else None)
    with offline_if_unreachable():
        checked = on_main(lambda: _prepare(options))
        at, text = config.interrupt_at, config.interrupt_text
        config.interrupt_at = config.interrupt_text = None  # it is one of the things that are compared
        trainer = build_trainer(
            options, checked.problems, checked.engine_length, recipe := recipe_of(options, checked.problems)
        )
    rows = trainer.train_dataset
    chosen = random.Random(config.seed).sample(range(len(rows)), min(options.asked["limit"], len(rows)))
    interruption = Interruption(Reader(checked.model.tokenizer, []), at, text, config._completion_limit)
    interruption = replace(interruption, at=at or interruption.latest)
    results = _measure(trainer.roll_out, cast(Probe, trainer.method), config, [rows[i] for i in chosen], interruption)
    header = {"model": options.model.model_name_or_path, "settings": logged_settings(config, recipe.settings)}
    on_main(lambda: _write_and_show(header | results, folder))
    tell_launcher(0)
    trainer.accelerator.wait_for_everyone()
    trainer.end()


def _prepare(options: Options) -> Preflight:
    folder = Path(options.config.output_dir)
    if (folder / log.FILE_NAME).exists():
        raise InputError(f"{folder} holds a training run. Choose another --output_dir.")
    if (folder / FILE_NAME).exists() and not options.config.overwrite_output_dir:
        raise InputError(f"{folder} holds a probe. Choose another --output_dir, or pass --overwrite_output_dir.")
    checked = preflight(options)
    if faults := teacher_faults(options):
        raise InputError(faults[0])
    folder.mkdir(parents=True, exist_ok=True)
    print(
        f"{checked.problems.summary}\nLoading {options.model.model_name_or_path} on {options.config.device.type}",
        flush=True,
    )
    return checked


def _measure(
    roll_out: Callable[..., tuple[Rollout, dict[str, float]]],
    probe: Probe,
    args: CLPOConfig,
    problems: list[Problem],
    interruption: Interruption,
) -> dict[str, Any]:
    """In batches of a rollout's size, for which the recipe has room."""
    size, hidden = args._problems_per_rollout, True if args.disable_tqdm or args.process_index else None
    starts = tqdm(range(0, len(problems), size), desc="rollouts", disable=hidden)
    rollouts, metrics = zip(*(roll_out(problems[start : start + size]) for start in starts), strict=True)
    control = Control([original for original, _ in probe.unsolved], sum(its.tokens for _, its in probe.unsolved))
    roll_out(problems[:1], control)
    forcing = Forcing(control.groups if interruption.at else [], interruption)
    roll_out(problems[:1], forcing)
    originals = [group for rollout in rollouts for group in rollout.originals]
    rewrites = [
        {"rollout": number} | record
        for number, rollout in enumerate(rollouts, start=1)
        for record in rollout.records.get("rewrites", ())
    ]
    levels, verdicts = [classify(group.accuracy, args) for group in originals], [its["verdict"] for its in rewrites]
    found = findings(originals, levels, verdicts, [its for _, its in probe.unsolved], control.further, forcing.answers)
    right = [c.sample.length for group in originals for c in group.completions if c.correct]
    at_risk = sum(length > (interruption.at or length) for length in right) / max(len(right), 1)
    found |= {"interrupt_at": interruption.at, "right_but_longer": at_risk}
    spent = Counter[str]()
    for its in metrics:
        spent.update({name.removeprefix("teacher/"): n for name, n in its.items() if name.startswith("teacher/")})
    return {
        "findings": found,
        "advice": advice(found, probe.rewrite_judge is not None),
        "teacher": spent,
        "rewrites": rewrites,
    }


def _write_and_show(results: dict[str, Any], folder: Path) -> None:
    stored = write_probe(results, folder)
    print(f"\n{as_text(stored)}\n\nTo read the rewrites: clpo report {folder}")
