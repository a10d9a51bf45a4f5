"""One process of `clpo probe`: sample, rewrite and resample as a run would, and train nothing."""

import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from clpo_trl._commands.findings import advice, findings
from clpo_trl._commands.options import Options, parse_options
from clpo_trl._commands.preflight import Preflight, machine_faults, preflight, teacher_faults
from clpo_trl._commands.train import build_trainer
from clpo_trl._data.hub import offline_if_unreachable
from clpo_trl._errors import InputError
from clpo_trl._methods.clpo import run_rollout
from clpo_trl._methods.records import Problem
from clpo_trl._methods.resampling import resampled
from clpo_trl._methods.rounds import Rounds
from clpo_trl._processes.ranks import on_main, raise_together
from clpo_trl._processes.signals import tell_launcher
from clpo_trl._runs import log
from clpo_trl._runs.probe_file import FILE_NAME, as_text, write_probe
from clpo_trl._trainer import CLPOTrainer

_DESCRIPTION = (
    "Find out whether CLPO would help this model on this data, with no training. It takes the options of `clpo train`."
)
WITHOUT_TRAINING = {
    **{"beta": 0.0, "hard_kl_scale": 1.0, "non_hard_kl_scale": 1.0, "sync_ref_model": False, "use_peft": False},
    **{"push_to_hub": False, "report_to": "none", "log_completions": False, "deepspeed": None, "fsdp": None},
    **{"save_strategy": "no", "eval_strategy": "no", "eval_on_start": False, "load_best_model_at_end": False},
    **{"validation_sets": [], "metric_for_best_model": None},
    # The question is what rewriting would do, also for a recipe that has it switched off.
    **{"method": "clpo", "restructure": "both", "restructure_unsolved": True, "resample": False},
    **{"critic": "policy", "trace_source": "column", "replay": False},
}


def run_probe(flags: dict[str, Any]) -> None:
    options = parse_options("probe", _DESCRIPTION, flags, fixed=WITHOUT_TRAINING)
    config, folder = options.config, Path(options.config.output_dir)
    faults = machine_faults(options)
    raise_together(InputError(" ".join(faults)) if faults else None)
    with offline_if_unreachable():
        checked = on_main(lambda: _prepare(options))
        trainer = build_trainer(options, checked.problems, checked.engine_length)
    rows = trainer.train_dataset
    chosen = random.Random(config.seed).sample(range(len(rows)), min(options.limit, len(rows)))
    results = _measure(trainer, [rows[index] for index in chosen])
    header = {"model": options.model.model_name_or_path, "settings": trainer._recorder.settings()}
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


def _measure(trainer: CLPOTrainer, problems: list[Problem]) -> dict[str, Any]:
    """In batches of a rollout's size, for which the recipe has room."""
    args, size = trainer.args, trainer.args._problems_per_rollout
    rounds = Rounds(trainer._sources, args.num_generations)
    trainer.model.eval()
    hidden = True if args.disable_tqdm or not trainer.is_world_process_zero() else None
    with trainer._sampler.awake():
        starts = tqdm(range(0, len(problems), size), desc="rollouts", disable=hidden)
        rollouts = [run_rollout(problems[start : start + size], rounds, args) for start in starts]
        unsolved = [rewrite for rollout in rollouts for rewrite in rollout.rewrites if rewrite.original.accuracy == 0]
        originals = [rewrite.original for rewrite in unsolved]
        further = resampled(originals, sum(rewrite.tokens for rewrite in unsolved), rounds, args.generation_batch_size)
    found = findings(rollouts, unsolved, further)
    spent = trainer._teacher.take_metrics() if args._teacher_roles else {}
    return {
        "findings": found,
        "advice": advice(found, judged=args.rewrite_judge is not None),
        "teacher": {name.removeprefix("teacher/"): count for name, count in spent.items()},
        "rewrites": [
            {"rollout": number}
            | log.rewrite_record(replace(rewrite, trained=False, carried_back=False), args.log_rewrite_completions)
            for number, rollout in enumerate(rollouts, start=1)
            for rewrite in rollout.rewrites
        ],
    }


def _write_and_show(results: dict[str, Any], folder: Path) -> None:
    stored = write_probe(results, folder)
    print(f"\n{as_text(stored)}\n\nTo read the rewrites: clpo report {folder}")
