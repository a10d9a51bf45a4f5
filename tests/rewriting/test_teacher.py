"""A teacher as rewriter and as judge. `tests/distributed/test_teacher.py` uses a real server."""

import re
import threading
import time
import warnings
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


class Asked(Teacher):
    def ask(self, prompts, temperature):
        return super().ask([(prompt, temperature) for prompt in prompts])


def teacher(tmp_path, **options):
    return Asked(CLPOConfig(**settings(tmp_path, **options)))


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
        assert not asked.ask(["first"], 1.0)[0].fault and asked.take_metrics()
        replies = asked.ask(["down", "refused", "malformed", "slow", "busy", "thinks"], 1.0)
        over.set()
    assert [bool(reply.fault) for reply in replies] == [True] * 4 + [False] * 2
    assert [(reply.text, reply.truncated) for reply in replies[4:]] == [("fine", False), ("", True)]
    assert (attempts["down"], attempts["refused"], attempts["slow"]) == (3, 1, 2)
    assert list(asked.take_metrics().values()) == [6, 4, 20, 6] and not any(asked.take_metrics().values())


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_is_waited_out_and_loses_nothing(tmp_path, status):
    def answer(text):
        return (status, {}) if 2 < len(requests) <= 40 else completion(text)

    with chat_server(answer) as (options, requests):
        replies = teacher(tmp_path, teacher_max_retries=0, teacher_concurrency=2, **options).ask(list("abcdef"), 1.0)
    assert [reply.text for reply in replies] == list("abcdef")


@pytest.mark.parametrize(("status", "others"), [(429, ["a"]), (500, [])])
def test_one_request_that_is_always_refused_does_not_stop_the_run(tmp_path, status, others):
    server = chat_server(lambda text: (status, {}) if text == "huge" else completion(text))
    with server as (options, _), pytest.warns(UserWarning, match="1 of"):
        replies = teacher(tmp_path, teacher_timeout=2, **options).ask(["huge", *others], 1.0)
    assert [reply.text for reply in replies] == ["", *others]


def test_a_teacher_that_hangs_is_not_waited_for_with_each_request(tmp_path):
    over = threading.Event()
    with chat_server(lambda text: over.wait(60) and completion(text)) as (options, requests):
        with pytest.raises(InputError, match="8 requests in a row"):
            teacher(tmp_path, teacher_timeout=1, teacher_max_retries=0, teacher_concurrency=8, **options).ask(
                ["a"] * 64, 1
            )
        over.set()
    assert len(requests) <= 16


def test_the_greeting_waits_too_and_gives_a_reasoning_model_room(tmp_path):
    def answer(text):
        cramped = requests[-1]["max_completion_tokens"] < 100
        return (429, {}) if len(requests) < 9 else (400, {}) if cramped else completion("Hello")

    with chat_server(answer) as (options, requests):
        teacher(tmp_path, **options).require_answer()
    assert len(requests) == 10


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((402, {}), "refuses the run"),
        ((429, {"error": {"code": "insufficient_quota"}}), "refuses the run"),
        ((503, {}), "has not answered for 2 s"),
        ((403, {}), "requests in a row"),
        (completion("Half a", "content_filter"), "finish_reason 'content_filter'"),
        (completion(None), "a reply of 0 characters"),
    ],
)
def test_a_teacher_that_is_gone_stops_the_run_at_a_checkpoint(tiny_model, tmp_path, failure, message):
    def answer(text):
        return failure if trainer and trainer.state.global_step else completion("<problem></problem>")

    trainer = None
    with chat_server(answer) as (options, _), warnings.catch_warnings(action="ignore"):
        options |= {"rewriter": "teacher", "trainer": {"rewrite_func": None}, "teacher_timeout": 2}
        trainer = scripted_trainer(tiny_model, tmp_path, max_steps=3, **options)
        with pytest.raises(InputError, match=message):
            trainer.train()
    assert list(tmp_path.glob("checkpoint-*/clpo_checkpoint.json")) and not (tmp_path / "_finished").exists()


@pytest.mark.timeout(60)
def test_keep_alive_bytes_and_half_a_surrogate_each_cost_one_request(tmp_path):
    def trickle():
        while True:
            time.sleep(0.05)
            yield b" "

    def answer(text):
        return (200, trickle()) if text == "slow" else completion("\ud83d" if text == "broken" else "fine")

    with chat_server(answer) as (options, _), pytest.warns(UserWarning, match="2 of 3"):
        replies = teacher(tmp_path, teacher_timeout=2, teacher_max_retries=0, **options).ask(["slow", "broken", "a"], 1)
    assert [reply.text for reply in replies] == ["", "", "fine"]


def test_only_a_reply_that_ended_by_itself_is_whole(tmp_path):
    endings = ["stop", "length", "content_filter", "abort", "repetition", "insufficient_system_resource", "null"]
    with chat_server(lambda text: completion("So", text if text != "null" else None)) as (options, _):
        replies = teacher(tmp_path, **options).ask(endings, 1.0)
    assert [reply.truncated for reply in replies] == [False] + [True] * 6


def test_a_server_that_ignores_the_limit_is_told_it_by_its_older_name(tmp_path):
    with chat_server(completion) as (options, requests):
        teacher(tmp_path, teacher_max_completion_length=2, teacher_concurrency=1, **options).ask(["a", "b"], 1.0)
    assert [request.get("max_tokens") for request in requests] == [None, 2]


@pytest.mark.parametrize(
    ("address", "gets_it"),
    [
        *((f"http://{host}:8000/v1", True) for host in ("localhost", "127.0.0.2", "[::1]")),
        *(("https://api.openai.com/v1", True), ("https://PROXY.example:443/other", True)),
        *(("http://api.openai.com/v1", False), ("https://api.openai.com.example/v1", False)),
        *(("http://proxy.example/v1", False), ("https://proxy.example:8443/v1", False)),
        *(("http://10.0.0.5/v1", False), ("http://localhost.example/v1", False)),
    ],
)
def test_who_gets_openais_key(tmp_path, monkeypatch, address, gets_it):
    """Nothing is sent: these are the headers that a request would have."""
    given = {"API_KEY": KEY, "ORG_ID": KEY, "CUSTOM_HEADERS": f"X-Key: {KEY}", "BASE_URL": "https://proxy.example/v1"}
    for name, value in given.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.delenv("TEACHER_API_KEY", raising=False)
    asked = teacher(tmp_path, teacher_base_url=address)
    client = asked._client()
    assert (KEY in str(client.auth_headers | client.default_headers)) == gets_it
    monkeypatch.setenv("TEACHER_API_KEY", "its own")
    assert asked._client().api_key == "its own"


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
        return (400, {"error": {"message": f"Bad key {KEY}"}}) if refused else completion(f"<problem>{KEY}?</problem>")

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
