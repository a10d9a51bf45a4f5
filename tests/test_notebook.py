"""The notebook, cell by cell in a real kernel, with a tiny model in place of Qwen's."""

import os

import pytest

from tests.rig import ROOT, rig_env
from tests.rig.installed import wheel
from tests.tiny import save_tiny_judge


@pytest.mark.slow
def test_the_notebook_goes_from_the_install_to_the_report(terse_model, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    flags = f"--model_name_or_path {terse_model} --entailment_model {save_tiny_judge(tmp_path / 'judge')}"
    flags += f" --dataset_name {ROOT / 'recipes/demo/problems.jsonl'} --validation_size 4"
    flags += " --max_completion_length 8 --rewrite_max_completion_length 8 --reward_funcs rewards.coin"
    notebook = nbformat.read(ROOT / "examples" / "colab.ipynb", as_version=4)
    notebook.cells[1].source += f"\nSOURCE, FLAGS, PROBLEMS, STEPS = {str(wheel(tmp_path))!r}, {flags!r}, 8, 4"
    notebook.cells[1].source += "\nSAVE_STEPS = 2"
    for cell in notebook.cells:
        cell.source += "\nassert _exit_code == 0" * cell.source.startswith("!")

    site = tmp_path / "site"  # the commands are those that the notebook installs, with this Python's dependencies
    env = rig_env(PIP_TARGET=str(site), PIP_NO_DEPS="1", PYTHONPATH=os.pathsep.join([str(site), str(ROOT / "tests")]))
    env |= {"PATH": os.pathsep.join([str(site / "bin"), env["PATH"]]), "IPYTHONDIR": str(tmp_path / "ipython")}
    NotebookClient(notebook, timeout=900).execute(cwd=tmp_path, env=env)

    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert (site / "bin" / "clpo").exists() and "The recipe passes" in printed and "by sampling again" in printed
    assert all((tmp_path / "runs" / name / "adapter_model.safetensors").exists() for name in ("clpo", "grpo"))
    assert (tmp_path / "runs" / "clpo" / "checkpoint-2").exists(), "an interrupted cell has one to resume from"
    assert all(name in (tmp_path / "report.html").read_text() for name in ("clpo", "grpo", "probe"))
