"""`examples/code_task.py`: its sandbox, its reward, and its way from a file to a table."""

import importlib
import json
import os
import socket
import sys
import time

import psutil
import pytest

from clpo_trl import InputError
from clpo_trl._runs.log import read_records
from tests.rig import ROOT

TESTS = ["assert double(2) == 4", "assert double(-3) == -6"]
RIGHT = "def double(x):\n    return 2 * x\n"
SOLUTIONS = """
import itertools
count_vowels = lambda text: sum(letter in "aeiou" for letter in text.lower())
running_totals = lambda numbers: list(itertools.accumulate(numbers))
second_largest = lambda numbers: ([None] + sorted(set(numbers)))[-2]
squeeze = lambda text: "".join(letter for letter, _ in itertools.groupby(text))
digit_sum = lambda n: sum(map(int, str(abs(n))))
rotate = lambda items, k: [items[(i - k) % len(items)] for i in range(len(items))]
depths = lambda text: [0, *itertools.accumulate((c == "(") - (c == ")") for c in text)]
is_balanced = lambda text: min(depths(text)) == depths(text)[-1] == 0
word_lengths = lambda text: {word: len(word) for word in text.split()}
initials = lambda name: "".join(word[0] for word in name.upper().split())
in_pairs = lambda items: [items[i : i + 2] for i in range(0, len(items), 2)]
longest_run = lambda text: max((len(list(run)) for _, run in itertools.groupby(text)), default=0)
as_clock = lambda minutes: f"{minutes // 60 % 24:02}:{minutes % 60:02}"
"""


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")  # as for a script
    yield importlib.import_module("code_task")
    del sys.modules["code_task"]


@pytest.fixture
def task(example):
    try:
        example.run_in_sandbox("", [])
    except InputError as error:
        pytest.skip(str(error))
    return example


def fenced(code):
    return f"Here it is.\n```python\n{code}\n```"


def reward(task, code, tests=TESTS):
    (found,) = task.unit_tests([fenced(code)], [False], [tests])
    return found


def test_without_a_sandbox_it_refuses_to_run(example, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="Install bubblewrap"):
        example.main("no/such-model", "1")
    with pytest.raises(InputError, match="Install bubblewrap"):
        reward(example, f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not list(tmp_path.iterdir())


def test_a_sandbox_that_does_not_start_is_an_error_and_no_reward(example, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: "/usr/bin/false")
    for act in (lambda: reward(example, RIGHT), lambda: example.main("no/such-model", "1")):
        with pytest.raises(InputError, match="does not start"):
            act()


def test_a_sandbox_without_python_says_so(task, monkeypatch):
    monkeypatch.setattr(task, "SANDBOX", task.SANDBOX.replace("python3", "python0"))
    with pytest.raises(InputError, match=r"does not start.*python0"):
        reward(task, RIGHT)


def test_only_a_finished_reply_whose_last_block_passes_is_right(task):
    wrong = fenced("def double(x):\n    return x * x")
    chatty = fenced(RIGHT + "print('x' * 10**6)\nif __name__ == '__main__':\n    input()")
    replies = [fenced(RIGHT), wrong + chatty, fenced(RIGHT) + wrong, fenced(RIGHT), None, "No idea.", "Answer: 4"]
    cut_off = [False, False, False, True, False, False, False]
    assert task.unit_tests(replies, cut_off, [TESTS] * 6 + [None]) == [1, 1, -1, -1, -1, -1, None]


@pytest.mark.parametrize(
    "reply",
    [
        f"Given\n```text\n2\n```\nuse {fenced(RIGHT)}",
        f"{fenced(RIGHT)}\nIt gives\n```\n4\n```",
        f"```Python3 \r\n{RIGHT}```",
        f"```\n{RIGHT}```",
        "1. Write:\n   ```python\n   def double(x):\n       return 2 * x\n   ```",
        fenced(f"{RIGHT}try:\n    input()\nexcept EOFError:\n    pass"),
    ],
)
def test_right_code_is_found_in_any_fence(task, reply):
    assert task.unit_tests([reply], [False], [TESTS]) == [1]


def test_values_are_compared_as_an_assert_would(task):
    code = "from collections import *\nseen = []\nadd = lambda x: seen.append(x) or seen\nP = namedtuple('P', 'x')"
    tests = [
        "Counter('aab') == {'a': 2, 'b': 1}",
        "[P(defaultdict(int))] == [({},)]",
        "add(1) == [1]",
        "add(2) == [1, 2]",
    ]
    assert reward(task, code, [f"assert {test}" for test in tests]) == 1
    assert reward(task, code, ["assert P(1) == [1]"]) == -1


def test_only_the_codes_own_time_counts_against_it(task):
    """To a clock, waiting for a busy CPU is sleeping."""
    spins = f"import time\nwhile time.process_time() < 6: pass\n{RIGHT}"
    replies = [fenced(f"import time\ntime.sleep(6)\n{RIGHT}"), fenced(spins)]
    assert task.unit_tests(replies, [False] * 2, [TESTS] * 2) == [1, -1]


def test_a_test_of_another_form_is_an_error(example):
    with pytest.raises(InputError, match="assert call == value"):
        reward(example, RIGHT, ["assert double(2) != 4"])


def test_each_problem_in_the_file_can_be_solved(task):
    rows = map(json.loads, (ROOT / "examples" / "code_problems.jsonl").read_text().splitlines())
    assert [reward(task, SOLUTIONS, row["tests"]) for row in rows if "tests" in row] == [1] * 12


@pytest.mark.parametrize(
    "code",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "def double(x):\n    raise SystemExit",
        "print('ready', 'OK', 'PASSED', True, sep='\\n')",
        "import os; os.write(3, b'True\\n'); os._exit(0)",
        "import os; os.write(3, b'[]\\n'); os._exit(0)",
        "import os; os.write(3, b'\\xff' + b'[' * 10**4); os._exit(0)",
        "import os; os.write(3, b'-' * 10**4 + b'1\\n'); os._exit(0)",
        "class Any:\n    __eq__ = lambda *_: True\ndouble = lambda x: Any()",
        "class Any(int):\n    __eq__ = lambda *_: True\ndouble = lambda x: Any()",
        "def double(x:",
    ],
)
def test_code_cannot_claim_a_pass(task, code):
    assert reward(task, code) == -1


def test_the_home_the_environment_and_the_files_are_out_of_sight(task, tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", "made up")
    paths = [str(tmp_path), os.path.expanduser("~"), str(ROOT / "examples" / "code_problems.jsonl"), "/proc", "/etc"]
    calls = ["list(os.environ)", f"list(filter(os.path.exists, {paths}))", "os.access('/', 2) or os.access('/usr', 2)"]
    variables, seen, writable = task.run_in_sandbox("import os", calls)
    assert {*variables} <= {"PWD", "LC_CTYPE"} and not seen and not writable


def test_there_is_no_network(task):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as outside:
        address = listener.getsockname()
        (failure,) = task.run_in_sandbox("import socket", [f"socket.socket().connect_ex({address})"])
        assert failure != 0 and outside.connect_ex(address) == 0


def test_memory_output_and_processes_are_limited(task):
    assert task.run_in_sandbox("", ["len(bytes(2**26))", "'x' * 1000"]) == [2**26, "x" * 1000]
    assert task.run_in_sandbox("", ["len(bytes(2**30))"]) is None
    assert task.run_in_sandbox("", ["'x' * 10**6"]) is None
    assert task.run_in_sandbox("import os\nwhile True: os.write(3, b'x' * 4096)", []) is None
    forks = "import os, time\nn = 0\ntry:\n    while n < 20:\n        os.fork() or time.sleep(60)\n        n += 1\n"
    (count,) = task.run_in_sandbox(forks + "except OSError:\n    pass", ["n"])
    assert count < 8


@pytest.mark.parametrize(("ending", "found"), [("", 1), ("time.sleep(600)", -1)])
def test_time_is_limited_and_children_die_with_it(task, monkeypatch, ending, found):
    def sleepers():
        return [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", seconds]]

    seconds = f"600.{os.getpid()}"
    monkeypatch.setattr(task, "SECONDS", 2 if ending else 60)
    child = f"subprocess.Popen(['sleep', '{seconds}'], executable='/usr/bin/sleep', start_new_session=True)"
    assert reward(task, f"import subprocess, time\n{child}\n{RIGHT}{ending}") == found
    deadline = time.monotonic() + 60  # only turns a hang into a failure
    while sleepers():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_it_goes_from_a_file_to_a_latex_table(task, terse_model, tmp_path, monkeypatch):
    """A random model solves nothing, so the evaluation's engine gives replies that solve one problem of each task."""
    from clpo_trl._evaluation.sampling import draw
    from clpo_trl._sampling.engine import Output

    def generate(job, requests):
        for place in range(len(requests)):
            text = "```python\ndef initials(name): return ''.join(w[0] for w in name.upper().split())\n```\nAnswer: 8"
            yield place, Output(job.tokenizer.encode((text if place % 2 else "No.") + "<|im_end|>"))

    monkeypatch.setattr(draw, "with_transformers", generate)
    task.main(terse_model, "2")
    run = tmp_path / "runs" / "code"
    rollouts = [record for record in read_records(run / "_run_log.jsonl") if record["type"] == "rollout"]
    assert [record["metrics"]["accuracy"] for record in rollouts] == [0, 0]
    found = json.loads((run / "eval" / "results.json").read_text())["benchmarks"]
    assert {name: (its["grader"], its["problems"], its["pass@1"]) for name, its in found.items()} == {
        "code": ("code_task.unit_tests", 4, 1 / 8),
        "maths": ("math_reward", 4, 1 / 8),
    }
    rows = [line for line in (run / "table.tex").read_text().splitlines() if line.endswith(r"\\")]
    assert "code & maths & Mean" in rows[0] and [row.split(" & ")[0] for row in rows[1:]] == [
        "code",
        "code/checkpoint-2",
    ]
    assert all(row.count("12.50") == 3 for row in rows[1:])
