import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clpo_trl._errors import VerifierUnavailable
from clpo_trl._grading import Outcome, grade, math_reward, self_check, worker

pytestmark = [pytest.mark.timeout(300), pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

TOWER = "9^{9^{9^{9}}}"


def answers_match(answer, gold):
    return grade(f"\\boxed{{{answer}}}", gold).right


@pytest.fixture
def fresh_worker(monkeypatch):
    def install(**limits):
        monkeypatch.setattr(worker, "shared", worker.Worker(worker.Limits(**limits)))
        return worker.shared

    original = worker.shared
    yield install
    if worker.shared is not original:
        worker.shared.stop()


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "gone"


def wait_until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def test_a_tower_times_out_once_and_the_worker_is_replaced(fresh_worker):
    # Shorter than the worker's start-up, which therefore must not count.
    guarded = fresh_worker(cpu_seconds=0.3)
    assert answers_match("1+x", "x+1")
    first = guarded.process.pid
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, f"Answer: {TOWER}", "81").result().outcome is Outcome.TIMEOUT
    assert state(first) == "gone"
    assert not answers_match(TOWER, "81")
    assert answers_match("1+x", "x+1")
    assert guarded.process is None, "repeated pairs must not start a worker"
    assert answers_match("2+x", "x+2")


def test_a_stopped_worker_times_out(fresh_worker):
    guarded = fresh_worker()
    self_check()
    guarded.limits = worker.Limits(wall_seconds=0.2)
    guarded.process.send_signal(signal.SIGSTOP)
    assert grade("Answer: 1+x", "x+1").outcome is Outcome.TIMEOUT
    assert guarded.process is None


def test_a_worker_killed_from_outside_costs_no_grade():
    self_check()
    worker.shared.process.kill()
    assert answers_match("17+y", "y+17")


def test_nor_does_one_that_is_signalled_as_it_starts(fresh_worker):
    starting = fresh_worker()
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(answers_match, "18+y", "y+18")
        wait_until(lambda: starting.process)
        starting.process.send_signal(signal.SIGUSR1)
        assert verdict.result()


def test_memory_is_capped():
    self_check()
    limits = Path(f"/proc/{worker.shared.process.pid}/limits").read_text()
    (line,) = [line for line in limits.splitlines() if line.startswith("Max address space")]
    assert line.split()[3] == str(worker.Limits().memory_bytes)


@pytest.mark.slow
def test_an_answer_that_exhausts_memory_is_an_error(fresh_worker):
    guarded = fresh_worker(memory_bytes=200 * 2**20, cpu_seconds=120, wall_seconds=240)
    assert grade(r"\boxed{2^{2^{2^{33}}}+1}", "3").outcome is Outcome.ERROR
    assert guarded.process is None
    assert answers_match("1+x", "x+1")


def test_threads_get_their_own_verdicts():
    def score(n):
        return math_reward([f"Answer: {n}+z"], [f"z+{n + n % 2}"])[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, range(1, 21))) == [-1.0, 1.0] * 10


def test_the_worker_outlives_the_thread_that_started_it(fresh_worker):
    guarded = fresh_worker()
    thread = threading.Thread(target=self_check)
    thread.start()
    thread.join()
    first = guarded.process.pid
    self_check()
    assert guarded.process.pid == first


def test_an_interrupt_leaves_no_stale_reply(fresh_worker, monkeypatch):
    guarded = fresh_worker()
    self_check()

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(guarded.process.stdout, "readline", interrupt)
    with pytest.raises(KeyboardInterrupt):
        answers_match("1+x", "x+1")
    assert guarded.process is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_its_own_worker():
    self_check()
    ours = worker.shared.process.pid
    with worker.shared._lock:  # As if another thread were grading.
        child = os.fork()
        if child == 0:
            try:
                passed = answers_match("23+w", "w+23") and worker.shared.process.pid != ours
                worker.shared.stop()
                os._exit(0 if passed else 1)
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    self_check()
    assert worker.shared.process.pid == ours


def test_a_busy_worker_dies_with_a_killed_parent(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # a "." in it would ask for the module below
    # The script has no __main__ guard, and its folder holds a module that would break sympy.
    (tmp_path / "mpmath.py").write_text("raise SystemExit('imported from the working directory')")
    (tmp_path / "train.py").write_text(
        "from clpo_trl._grading import worker\n"
        "worker.shared.limits = worker.Limits(cpu_seconds=120, wall_seconds=120)\n"
        "worker.self_check()\n"
        "print(worker.shared.process.pid, flush=True)\n"
        f"worker.equivalent({TOWER!r}, '81')\n"
    )
    with subprocess.Popen([sys.executable, "train.py"], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        try:
            pid = int(parent.stdout.readline())
            time.sleep(0.2)
            wait_until(lambda: state(pid) == "R")
        finally:
            parent.kill()
    wait_until(lambda: state(pid) in ("gone", "Z"))


def test_a_worker_that_cannot_import_fails_loudly(fresh_worker, monkeypatch, tmp_path):
    (tmp_path / "sympy.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fresh_worker()
    with pytest.raises(VerifierUnavailable, match="a broken install"):
        self_check()
    with pytest.raises(VerifierUnavailable, match="pip install"):
        math_reward(["Answer: 1+x"], ["x+1"])


def test_a_worker_that_hangs_as_it_starts_fails_loudly(fresh_worker, monkeypatch, tmp_path):
    (tmp_path / "sympy.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    guarded = fresh_worker(start_seconds=0.5)
    with pytest.raises(VerifierUnavailable, match="it timed out"):
        self_check()
    assert guarded.process is None


def test_a_missing_interpreter_fails_loudly(fresh_worker, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    fresh_worker()
    with pytest.raises(VerifierUnavailable, match="cannot run"):
        self_check()


def test_grading_works_where_memory_cannot_be_capped(fresh_worker, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import resource; del resource.RLIMIT_AS")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fresh_worker(memory_bytes=1)
    assert answers_match("1+x", "x+1")
