"""What a run would do, and what would end it, without loading any weights."""

import warnings
from textwrap import shorten
from typing import Any

from clpo_trl._commands.fit import memory_cautions, memory_report, on_its_device
from clpo_trl._commands.memory import Footprint
from clpo_trl._commands.options import Options, parse_options
from clpo_trl._commands.plan import Plan, hours_report
from clpo_trl._commands.preflight import Preflight, machine_faults, preflight, teacher_faults
from clpo_trl._commands.resuming import starting_point
from clpo_trl._hub import offline_if_unreachable
from clpo_trl._nvidia import driver_fault
from clpo_trl._prompts import render, request_kwargs
from clpo_trl._training.precision import asks_for_16_bits

_ON_THE_CPU = "The run is on the CPU, whose time is not estimated. To plan for a card, pass --gpu_memory GB."


def run_check(flags: dict[str, Any], back_end: str | None) -> str:
    """`back_end` is the name of a bundled accelerate config, or any other word for one of the user's own."""
    description = "Show what `clpo train` would do with the same options, and find its faults. Loads no weights."
    options = parse_options("check", description, flags, dry_run=True)
    with offline_if_unreachable():
        checked = preflight(options, report_overlap=True)
    checkpoint = starting_point(options, checked.problems)
    options.model.use_peft |= checked.model.is_adapter  # for the estimates
    config, problems = options.config, checked.problems
    completion_length = config.max_completion_length or checked.engine_length - problems.longest_prompt
    plan, asked = Plan(config, problems, options.needs), options.asked
    run = Footprint(options, checked.model, problems.longest_prompt, options.needs.longest_row or completion_length)
    run = on_its_device(run, asked.get("gpu_memory"), asked.get("use_cpu", False))
    back_end = "own" if asked.get("deepspeed") or asked.get("fsdp") else back_end
    sections = [
        problems.summary,
        *_examples(options, checked),
        f"{plan.summary()}\n{plan.details(completion_length)}",
        memory_report(run),
        hours_report(options, checked.model, plan, completion_length) if run.card else _ON_THE_CPU,
    ]
    if checkpoint:
        sections.append(f"The run would resume from {checkpoint}.")
    notes = [
        *filter(None, [driver_fault()]),
        *machine_faults(options),
        *teacher_faults(options, patient=False),
        *_cautions(options),
        *memory_cautions(run, back_end, config.vllm_max_model_length or checked.engine_length, flags),
    ]
    for note in notes:
        warnings.warn(note, stacklevel=1)
    sections.append(f"The recipe passes, with {len(notes)} warning(s)." if notes else "The recipe passes.")
    return "\n\n".join(sections)


def _cautions(options: Options) -> list[str]:
    dtype = options.asked_dtype
    if options.model.use_peft or not asks_for_16_bits(options.config, dtype):
        return []
    return [
        f"dtype={dtype} may keep the weights in 16 bits, where most updates of this size are rounded away. Use "
        "float32, unless FSDP2 or DeepSpeed holds fp32 copies."
    ]


def _examples(options: Options, checked: Preflight) -> list[str]:
    config, tokenizer, row = options.config, checked.model.tokenizer, checked.problems.train[0]
    gold = f", whose gold is {shorten(str(row['solution']), 200)}" if row.get("solution") is not None else ""
    shown = {f"A prompt{gold}": render(tokenizer, row["prompt"], config.chat_template_kwargs)}
    for name, its in options.needs.rounds.items():
        if its.request:
            request = its.request(row, bool(tokenizer.chat_template))
            shown[f"Its {name} request"] = render(
                tokenizer, request, request_kwargs(request, config.chat_template_kwargs)
            )
    return [f"{title}:\n{'-' * 60}\n{text}\n{'-' * 60}" for title, text in shown.items()]
