"""The public interface as plain data, found with no private import."""

import argparse
import inspect
import re
from dataclasses import MISSING
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import clpo_trl
from tests.cli import clpo
from tests.released import read_json

ROOT = Path(__file__).parents[2]
_TRIAL_VALUES = ("0", "3", "0.5", "true", "text", "{}")


def run(*words):
    """The command's exit code. Its output is left to the caller."""
    return clpo(SimpleNamespace(readouterr=tuple), *words)[0]


def parameters(name):
    """Those of a public function, or of a method such as `CLPOTrainer.train`, in order."""
    owner, _, method = name.partition(".")
    if not method:
        return [_parameter(p) for p in inspect.signature(getattr(clpo_trl, name)).parameters.values()]
    found = {}
    for base in getattr(clpo_trl, owner).__mro__[:-1]:
        if method in vars(base):
            own = inspect.signature(getattr(base, method)).parameters.values()
            named = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            found |= {p.name: _parameter(p) for p in named if p.name not in found}
            if len(named) == len(own):  # otherwise it hands the rest on to its base
                break
    return list(found.values())[1:]


def _parameter(p):
    return {"name": p.name, "kind": p.kind.name} | ({} if p.default is p.empty else {"default": repr(p.default)})


def default_of(field):
    return field.default if field.default_factory is MISSING else field.default_factory()


def actions(*command):
    """Those of the parser that answers `--help`."""
    with patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        assert run(*command, "--help") == 0
    return print_help.call_args.args[0]._actions


def arguments(actions):
    """By each spelling of a flag, and by place for a positional argument."""
    flags = {flag: action for action in actions for flag in action.option_strings}
    positional = {f"#{n}": action for n, action in enumerate((a for a in actions if not a.option_strings), start=1)}
    return {name: _argument(action) for name, action in (positional | flags).items()}


def _argument(action):
    found = {"nargs": action.nargs, "const": action.const, "required": action.required}
    if action.nargs != 0:
        found["takes"] = list(action.choices or (value for value in _TRIAL_VALUES if _takes(action, value)))
    if action.default is not argparse.SUPPRESS:
        found["default"] = action.default
    elif stated := re.search(r"default: (\d+(?:\.\d+)?)", action.help or ""):  # eval fills in its defaults later
        found["default"] = float(stated[1])
    return found


def _takes(action, value):
    try:
        (action.type or str)(value)
    except (TypeError, ValueError, argparse.ArgumentTypeError):
        return False
    return True


def evaluation_defaults():
    """What `clpo eval` chooses for a model that records nothing. Run it in a copy of `stored/`."""
    assert run("eval", "--model", "model", "--benchmarks", "problems.jsonl", "--limit", 1, "--output_dir", "plain") == 0
    results = read_json("plain/results.json")
    return results["settings"] | {"num_samples": results["benchmarks"]["problems"]["samples"]}


def makefile():
    text = (ROOT / "Makefile").read_text(encoding="utf-8")
    return {
        "targets": re.findall(r"^([a-z][\w-]*):", text, re.M),
        "variables": sorted({*re.findall(r"\$\(([A-Z_]+)\)", text)}),
    }
