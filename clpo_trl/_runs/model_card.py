"""The model card of a CLPO run."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from clpo_trl._config import CLPOConfig
from clpo_trl._hub import is_hub_id
from clpo_trl._prompts import PLAIN_ENDING, make_prompt, plain_text
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.public_files import public_settings
from clpo_trl._runs.settings import On, bears, of_config, own_defaults, spread_out

_CITATION = """\
@article{zhang2025clpo,
    title  = {{CLPO: Curriculum Learning meets Policy Optimization for LLM Reasoning}},
    author = {Shijie Zhang and Guohao Sun and Kevin Zhang and Xiang Guo and Rujun Guo},
    year   = 2025,
    eprint = {arXiv:2509.25004v1},
}"""
_ALWAYS_SHOWN = (
    "method max_refills hard_threshold medium_threshold beta hard_kl_scale non_hard_kl_scale loss_type num_generations "
    "generation_batch_size max_completion_length temperature learning_rate seed"
)


def model_card(
    *,
    name: str,
    location: str,
    base_model: str,
    is_adapter: bool,
    tags: Sequence[str],
    args: CLPOConfig,
    settings: ModelSettings,
    steps: int,
    validation: Mapping[str, Any] | None,
) -> ModelCard:
    base_id = base_model if _is_on_the_hub(base_model) else None
    data_id = settings.dataset_name if _is_on_the_hub(settings.dataset_name) else None
    metadata = ModelCardData(
        base_model=base_id,
        datasets=[data_id] if data_id else None,
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="text-generation",
        model_name=name,
        tags=sorted({"generated_from_trainer", *tags}),
    )
    rows: dict[str, Any] = {"rollouts": steps // args._steps_per_rollout, "updates": steps}
    rows |= _shown_settings(args)
    rows |= {package: version(package) for package in ("clpo-trl", "trl", "transformers", "torch")}
    base = _link(base_id, "") if base_id else _code(os.path.basename(base_model))
    data = _link(data_id, "datasets/") if data_id else _code(settings.dataset_name)
    sections = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {_code(name)}",
        f"{'A LoRA adapter for' if is_adapter else 'A fine-tuned version of'} {base}, trained"
        f"{f' on {data}' if settings.dataset_name else ''} with clpo-trl, which implements "
        "[CLPO](https://huggingface.co/papers/2509.25004) and other methods on "
        "[TRL](https://github.com/huggingface/trl). This run's method and settings are under Training.",
        "## Use",
        _fenced("python", _usage(location, settings)),
    ]
    if validation:
        sections += ["## Validation", "These weights, on the run's own validation problems.", _table(validation)]
    sections += ["## Training", _table(rows), "## Citation", _fenced("bibtex", _CITATION)]
    return ModelCard("\n\n".join(sections) + "\n")


def _shown_settings(args: CLPOConfig) -> dict[str, Any]:
    """The main ones, and the options that the run has set. Of texts only a word is shown, since a card is published."""
    settings, defaults = of_config(args), own_defaults() | {"epsilon": type(args).epsilon}
    chosen = {
        key: value
        for key, value in settings.items()
        if key in defaults and bears(key, On.METHOD) and (value or None) != (defaults[key] or None)
        if not isinstance(value, str) or value.isidentifier()
    }
    return spread_out(public_settings({key: settings[key] for key in _ALWAYS_SHOWN.split()} | chosen))


def _usage(location: str, settings: ModelSettings) -> str:
    question = "What is the sum of the first 20 odd numbers?"
    messages = make_prompt(question, settings)
    lines = [
        "from transformers import AutoModelForCausalLM, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({location!r})",
        f'model = AutoModelForCausalLM.from_pretrained({location!r}, device_map="auto")',
    ]
    if settings.chat:
        extra = "".join(f", {key}={value!r}" for key, value in settings.chat_template_kwargs.items())
        lines += [
            f"messages = {messages!r}",
            f'inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"{extra})',
        ]
    else:
        # `clpo train` wrote the prompts if it recorded an instruction.
        prompt = question if settings.instruction is None else plain_text(messages) + PLAIN_ENDING
        lines.append(f'inputs = tokenizer({prompt!r}, return_tensors="pt")')
    lines += [
        f"output = model.generate(**inputs.to(model.device), max_new_tokens={settings.max_completion_length or 1024})",
        'print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))',
    ]
    return "\n".join(lines)


def _is_on_the_hub(name: str | None) -> bool:
    return name is not None and "/" in name and is_hub_id(name) and not os.path.exists(name)


def _link(hub_id: str, section: str) -> str:
    return f"[{_code(hub_id)}](https://huggingface.co/{section}{hub_id})"


def _table(rows: Mapping[str, Any]) -> str:
    cells = [(_code(key), _code(f"{value:.4g}" if isinstance(value, float) else value)) for key, value in rows.items()]
    escaped = [[cell.replace("|", "\\|") for cell in row] for row in cells]
    return "\n".join(["| Name | Value |", "|---|---|", *(f"| {key} | {value} |" for key, value in escaped)])


def _code(value: object) -> str:
    """A code span, in which a user's text cannot turn into markup."""
    text = " ".join(str(value).split())
    ticks = _ticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _fenced(language: str, text: str) -> str:
    return f"{_ticks(text, least=3)}{language}\n{text}\n{_ticks(text, least=3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
