"""The layout that `docs/architecture.md` describes."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

from clpo_trl.methods._choice import built_in
from tests.rig import ROOT

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "clpo_trl").rglob("*.py")
    if path != ROOT / "clpo_trl" / "__init__.py"  # which imports lazily
}
TREES = {name: ast.parse(path.read_text()) for name, path in PATHS.items()}
ORDER = "_compat _processes _grading _data methods _config _runs _sampling _evaluation _training _trainer _report"
ORDER = [*ORDER.split(), "_commands", "__main__"]


def imports(name):
    found = set()
    for node in ast.walk(TREES[name]):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            whole = f"{node.module}.{alias.name}"
            found.add(whole if whole in PATHS else node.module)
        found |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
    return found & PATHS.keys()


def place(name):
    """The single modules that the order does not name come first."""
    part = name.split(".")[1]
    assert part in ORDER or not (ROOT / "clpo_trl" / part).is_dir()
    return ORDER.index(part) if part in ORDER else -1


def test_a_part_imports_only_those_before_it():
    assert "clpo_trl._config" in imports("clpo_trl._trainer")
    assert not [(name, other) for name in PATHS for other in imports(name) if place(other) > place(name)]


def test_the_page_lists_the_parts_in_that_order():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text(), re.M)
    assert [name for name in re.findall(r"`(\w+)(?:\.py)?`", " ".join(rows)) if name in ORDER] == ORDER[:-1]


def test_no_module_imports_itself_through_others():
    assert set(TopologicalSorter({name: imports(name) for name in PATHS}).static_order()) == PATHS.keys()


def test_at_most_ten_functions_take_the_trainer():
    takers = [
        f"{name}.{node.name}"
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(
            arg.arg == "trainer" or re.search(r"Trainer\b", ast.unparse(arg.annotation or ast.Constant("")))
            for arg in ast.walk(node.args)
            if isinstance(arg, ast.arg)
        )
    ]
    assert 0 < len(takers) <= 10, takers


def test_the_commands_touch_no_private_member_of_the_trainer():
    texts = [path.read_text() for name, path in PATHS.items() if "._commands" in name]
    assert any("trainer." in text for text in texts)
    assert not [found for text in texts for found in re.findall(r"\btrainer(?:\.\w+)*\._\w+", text)]


def test_only_its_own_file_knows_a_built_in_method():
    assert len(built_in()) == 9
    for method in built_in():
        home = f"clpo_trl.methods.{method}"
        assert not [name for name in PATHS if home in imports(name)]
        named = rf"method\W{{1,6}}[!=]= .{method}" if method in ("clpo", "prefix") else rf"\b{method}\b"  # or a word
        assert [name for name, path in PATHS.items() if name != home and re.search(named, path.read_text())] == []


def test_grading_data_and_the_report_import_no_torch():
    code = "import sys, clpo_trl._data, clpo_trl._grading, clpo_trl._report.command; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "clpo_trl._report.page" in imported and not {"torch", "accelerate"} & set(imported)
