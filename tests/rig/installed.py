"""The package as a user installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

from tests.rig import ROOT

_IN_EACH_PROCESS = """
import atexit, os, sys

if "LOCAL_RANK" in os.environ and "clpo_trl" in sys.orig_argv:
    if os.environ.get("ABORT_AT_EXIT") == os.environ["RANK"]:
        atexit.register(os.abort)
    import clpo_trl, device_branches, dist_cpu_shim
    from clpo_trl._text import loose_key

    dist_cpu_shim.apply()
    device_branches.apply()
    train = clpo_trl.CLPOTrainer.train

    def announced(self, **kwargs):
        state = self.accelerator.state
        kind, precision = state.distributed_type.value, state.mixed_precision
        print(f"rig: {kind} on {state.num_processes} in {precision}, from {clpo_trl.__file__}", flush=True)
        seen, unseen = (set(map(loose_key, rows["problem"])) for rows in (self.train_dataset, self.eval_dataset))
        print(f"rig: {len(seen & unseen)} of {len(unseen)} validation problems are trained on", flush=True)
        return train(self, **kwargs)

    clpo_trl.CLPOTrainer.train = announced
"""


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    (path,) = folder.glob("*.whl")
    assert not [name for name in zipfile.ZipFile(path).namelist() if not name.startswith("clpo_trl")]
    return path


def install(requirement, environment):
    """A new environment that borrows this one's dependencies, but not its editable install of the package."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    subprocess.run([*pip, "install", "--no-deps", requirement], check=True, capture_output=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin" / "clpo", packages


def outside_the_checkout(folder):
    """The environment in which launched processes get the CPU shims and `rewards`, and nothing else of the checkout."""
    (shims := folder / "shims").mkdir()
    for source in ("rewards.py", "rig/dist_cpu_shim.py", "rig/device_branches.py"):
        shutil.copy(ROOT / "tests" / source, shims)
    plugin = ROOT / "tests" / "rig" / "plugin"
    (shims / "sitecustomize.py").write_text((plugin / "sitecustomize.py").read_text() + _IN_EACH_PROCESS)
    return {"PYTHONPATH": os.pathsep.join([str(shims), str(plugin)])}
