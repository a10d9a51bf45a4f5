"""`--help` of `train`, `check` and `probe`: our options by name, or in full those whose names hold a word."""

import argparse
import textwrap
from dataclasses import fields
from typing import Any

from transformers import HfArgumentParser
from trl import GRPOConfig, ModelConfig

from clpo_trl._commands.run_options import RunOptions
from clpo_trl._compat.members import actions_of
from clpo_trl._config import CLPOConfig
from clpo_trl._data import DataOptions
from clpo_trl._errors import InputError
from clpo_trl._options import NO_VALUE
from clpo_trl.methods._choice import flat_keys

PARTS = (RunOptions, DataOptions, ModelConfig, CLPOConfig)
OF_ONE_COMMAND: dict[str, dict[str, tuple[type, Any, str]]] = {
    "probe": {"limit": (int, 200, "How many problems, drawn at random.")},
    "check": {"gpu_memory": (float, None, "A card's memory in GB. By default this machine's, or else 80.")},
}
_ELSEWHERE = (
    "Every option of TRL's GRPOConfig and ModelConfig works too, such as --model_name_or_path, --learning_rate and "
    "--use_peft: see https://huggingface.co/docs/trl/grpo_trainer. So do the flags of `accelerate launch`, and "
    "--accelerate_config ddp|fsdp2|zero3|FILE.",
    "--help WORD explains each option, TRL's too, whose name holds that word, as in --help rewrite. --help all "
    "explains them all.",
)


def exit_with_help(command: str, description: str, word: Any) -> None:
    usage = "%(prog)s --config RECIPE [--any_option VALUE ...]"
    parser = HfArgumentParser(PARTS, prog=f"clpo {command}", usage=usage)
    of_parts = actions_of(parser)[1:]
    parser.add_argument("--config", metavar="RECIPE", help="A YAML file, or a bundled recipe such as demo/clpo.")
    parser.add_argument("--num_processes", "--num-processes", type=int, default=1, help="GPUs, on all machines.")
    for name, (kind, default, text) in OF_ONE_COMMAND.get(command, {}).items():
        parser.add_argument(f"--{name}", type=kind, default=default, help=text)
    if word in (NO_VALUE, True):
        hidden, parser.formatter_class = of_parts, argparse.RawDescriptionHelpFormatter
        parser.description, parser.epilog = textwrap.fill(description, 100), _summary()
    else:
        hidden = [its for its in actions_of(parser) if word != "all" and str(word).replace("-", "_") not in its.dest]
        if len(hidden) == len(actions_of(parser)):
            raise InputError(f"No option's name holds {word!r}. clpo {command} --help lists ours.")
    for action in hidden:
        action.help = argparse.SUPPRESS
    parser.parse_args(["--help"])


def _summary() -> str:
    others = {part.name for part in fields(GRPOConfig)} | flat_keys().keys()
    groups = {
        "data": fields(DataOptions),
        "rewards and validation": fields(RunOptions),
        "the curriculum and the run": [part for part in fields(CLPOConfig) if part.name not in others],
        "the built-in methods": flat_keys().values(),
    }
    indent: Any = {"initial_indent": "  ", "subsequent_indent": "  ", "break_on_hyphens": False}
    listed = [
        f"{title}:\n" + textwrap.fill("  ".join(f"--{part.name}" for part in parts), 100, **indent)
        for title, parts in groups.items()
    ]
    return "\n\n".join([*listed, *(textwrap.fill(text, 100) for text in _ELSEWHERE)])
