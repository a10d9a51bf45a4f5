"""Imports point one way, as `docs/architecture.md` says."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

from tests.rig import ROOT


def test_no_module_imports_itself_through_others():
    paths = (ROOT / "clpo_trl").rglob("*.py")
    modules = {".".join(p.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): p for p in paths}
    del modules["clpo_trl"]  # which imports lazily
    graph = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                whole = f"{node.module}.{alias.name}"
                graph[name] |= {whole if whole in modules else node.module} & modules.keys()
    assert "clpo_trl._config" in graph["clpo_trl._trainer"]
    assert set(TopologicalSorter(graph).static_order()) == modules.keys()


def test_methods_grading_and_data_import_no_torch():
    methods = [f"clpo_trl._methods.{path.stem}" for path in (ROOT / "clpo_trl" / "_methods").glob("[a-z]*.py")]
    code = f"import sys, clpo_trl._data, clpo_trl._grading, {', '.join(methods)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "clpo_trl.methods.clpo" in imported and not {"torch", "accelerate"} & set(imported)
