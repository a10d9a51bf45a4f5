"""Whatever the package imports, its installation must bring."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def undeclared(sources):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    declared = {canonicalize_name(Requirement(line).name) for line in [*project["dependencies"], *extras]}
    modules = {module for source in sources for module in imported(source)} - sys.stdlib_module_names - {"clpo_trl"}
    providers = packages_distributions()  # An extra that is not installed goes by its module's name.
    providers.setdefault("mlflow", ["mlflow-skinny"])
    return {name for name in modules if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))}


def test_every_import_is_declared():
    assert undeclared(path.read_bytes() for path in (ROOT / "clpo_trl").rglob("*.py")) == set()


def test_an_undeclared_import_is_found_even_inside_a_function():
    assert undeclared(["import os, yaml\ndef f():\n    from rich.text import Text"]) == {"rich"}
