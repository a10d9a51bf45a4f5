"""A teacher as rewriter and as judge. `tests/distributed/test_teacher.py` uses a real server."""

import re
import threading
from collections import Counter

import pytest

from clpo_trl import CLPOConfig, InputError
from clpo_trl._sampling.teacher import Teacher
from tests.cli import SAVING, clpo, small_run
from tests.rewriting import rollout_of
from tests.rig import free_port
from tests.rig.chat_server import chat_server, completion
from tests.scripted import MIXED, scripted_trainer, settings

KEY = "sk-of-this-test-0123456789"


def teacher(tmp_path, **options):
    return Teacher(CLPOConfig(**settings(tmp_path, **options)))


def test_requests_overlap_up_to_the_limit_and_replies_keep_their_order(tmp_path):
    three, waiting, most = threading.Barrier(3, timeout=30), [], []

    def answer(text):
        waiting.append(text)
        most.append(len(waiting))
        three.wait()
        waiting.remove(text)
        return completion(f"<think>hmm</think>re {text}")

    with chat_server(answer) as (options, _):
        replies = teacher(tmp_path, teacher_concurrency=3, **options).ask(list("abcdefghi"), 1.0)
    assert [reply.text for reply in replies] == [f"re {letter}" for letter in "abcdefghi"] and max(most) == 3


def test_a_failure_costs_its_own_request_after_the_retries(tmp_path):
    attempts, over = Counter(), threading.Event()

    def answer(text):
        attempts[text] += 1
        if text == "slow":
            over.wait(60)
        failures = {"down": (500, {}), "refused": (400, {}), "malformed": (200, {"choices": []})}
        failures |= {"busy": (429, {})} if attempts[text] == 1 else {}
        return failures.get(text) or completion("<think>so" if text == "thinks" else "fine")

    with chat_server(answer) as (options, _), pytest.warns(UserWarning, match="4 of 6 requests to the teacher failed"):
        asked = teacher(tmp_path, teacher_max_retries=1, teacher_timeout=1.5, **options)
        replies = asked.ask(["down", "refused", "malformed", "slow", "busy", "thinks"], 1.0)
        over.set()
    assert [bool(reply.failure) for reply in replies] == [True] * 4 + [False] * 2
    assert [(reply.text, reply.truncated) for reply in replies[4:]] == [("fine", False), ("", True)]
    assert (attempts["down"], attempts["refused"], attempts["slow"], attempts["busy"]) == (2, 1, 2, 2)
    assert list(asked.take_metrics().values()) == [6, 4, 20, 6] and not any(asked.take_metrics().values())


def test_further_fields_are_sent_and_a_null_one_is_left_out(tmp_path):
    with chat_server(completion) as (options, requests):
        teacher(tmp_path, teacher_generation_kwargs={"top_k": 5, "temperature": None}, **options).ask(["hi"], 1.0)
    assert (requests[0]["top_k"], requests[0]["model"]) == (5, "big") and "temperature" not in requests[0]


def test_the_teacher_rewrites_and_judges_and_its_tokens_are_counted_apart(tiny_model, tmp_path):
    def answer(text):
        names = re.findall(r"\w+/[RW]+", text)
        if "<first>" in text:
            return completion({"a": "No.", "b": "Perhaps."}.get(names[0][0], "<think>no</think>**Yes**"))
        return (500, {}) if "c/RRWW" in names else completion(f"<problem>{(names and MIXED[names[0]]) or ''}</problem>")

    with chat_server(answer) as (options, _), pytest.warns(UserWarning, match="1 of 6 requests"):
        roles = {"rewriter": "teacher", "rewrite_judge": "teacher", "trainer": {"rewrite_func": None}}
        record = rollout_of(scripted_trainer(tiny_model, tmp_path, **roles, **options))
    verdicts = ["meaning_changed", "not_judged", "request_failed", "accepted", "empty", "accepted"]
    assert [rewrite["verdict"] for rewrite in record["rewrites"]] == verdicts
    metrics = record["metrics"]
    assert (metrics["teacher/requests"], metrics["teacher/failed"], metrics["teacher/completion_tokens"]) == (10, 1, 27)
    assert metrics["generated_tokens"] == metrics["tokens/solve"] + metrics["tokens/solve_rewrites"]


@pytest.mark.parametrize("command", ["train", "probe"])
def test_an_endpoint_that_is_down_is_found_before_any_model_loads(capsys, tiny_model, tmp_path, command):
    address = f"http://127.0.0.1:{free_port()}/v1"
    options = {
        "rewrite_judge": "teacher",
        "teacher_model": "big",
        "teacher_base_url": address,
        "teacher_max_retries": 0,
    }
    code, output, errors = clpo(capsys, command, *small_run(tiny_model, tmp_path / "run", **options))
    assert code == 2 and f"at {address} does not answer" in errors and "Loading" not in output
    with pytest.raises(InputError, match="does not answer"):
        scripted_trainer("no/such-model", tmp_path, **options)


def test_the_key_is_sent_and_written_nowhere(capsys, tiny_model, tmp_path, monkeypatch):
    def answer(text):
        refused = text != "Say hello." and len(requests) % 2
        return (401, {"error": {"message": f"Bad key {KEY}"}}) if refused else completion(f"<problem>{KEY}?</problem>")

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(answer) as (options, requests):
        options |= {"rewriter": "teacher", "rewrite_func": None, "teacher_concurrency": 1, "max_steps": 1}
        code, output, errors = clpo(capsys, "train", *small_run(tiny_model, tmp_path, **options, **SAVING))
    assert (
        code == 0
        and "<OPENAI_API_KEY>" in errors
        and {request["authorization"] for request in requests} == {f"Bearer {KEY}"}
    )
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in (*files, output.encode(), errors.encode()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rewriter": "teacher"}, "named by teacher_model and teacher_base_url"),
        ({"rewrite_judge": "teacher", "teacher_model": "big"}, "named by teacher_model and teacher_base_url"),
        ({"teacher_base_url": "localhost:8000"}, "must look like"),
        ({"teacher_base_url": "http://localhost:80a/v1"}, "must look like"),
        ({"teacher_base_url": "http://me:secret@localhost/v1"}, "may hold no key"),
        ({"teacher_concurrency": 0}, "teacher_concurrency must be above 0"),
        ({"rewrite_judge": "oracle"}, "rewrite_judge"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        teacher(tmp_path, **options)
