"""One answer has one deadline. The clocks here are made up, so nothing depends on the machine's speed."""

import itertools

import pytest

from clpo_trl._grading import Outcome, grade, worker

GOLD = ", ".join(f"x+{n}" for n in range(1, 7))
ANSWER = "Answer: " + ", ".join(f"{n}+x" for n in range(1, 7))


class SlowWorker(worker.Worker):
    """Agrees to everything, at a fixed price for each request."""

    def __init__(self, cpu_seconds, wall_seconds=0):
        super().__init__(worker.Limits(cpu_seconds=3, wall_seconds=20))
        self.price, self.wait, self.granted = cpu_seconds, wall_seconds, []

    def _exchange(self, request, budget):
        self.granted.append(budget.cpu_seconds)
        budget.wall_seconds -= self.wait
        if self.price > budget.cpu_seconds:
            return {"timeout": True, "seconds": budget.cpu_seconds}
        return {"result": True, "seconds": self.price}


@pytest.fixture
def slow_worker(monkeypatch):
    def install(*prices):
        monkeypatch.setattr(worker, "shared", SlowWorker(*prices))
        return worker.shared

    monkeypatch.setattr(worker, "thread_time", lambda: 0.0)
    return install


def test_the_members_of_an_answer_share_its_time(slow_worker):
    slow = slow_worker(1.25)
    assert grade(ANSWER, GOLD).outcome is Outcome.TIMEOUT
    assert slow.granted == [3, 1.75, 0.5]


def test_they_share_its_wall_time_too(slow_worker):
    slow = slow_worker(0, 8)
    assert grade(ANSWER, GOLD).outcome is Outcome.TIMEOUT
    assert len(slow.granted) == 3


def test_an_answer_within_its_time_is_graded(slow_worker):
    slow_worker(0.25)
    assert grade(ANSWER, GOLD).right


def test_a_repeated_answer_gets_the_same_grade_without_the_worker(slow_worker):
    slow = slow_worker(1.25)
    assert {grade(ANSWER, GOLD).outcome for _ in range(5)} == {Outcome.TIMEOUT}
    assert len(slow.granted) == 3


def test_a_member_that_ran_out_of_time_gets_a_new_try_in_another_answer(slow_worker):
    slow_worker(1.25)
    assert grade(ANSWER, GOLD).outcome is Outcome.TIMEOUT
    assert grade("Answer: 3+x", "x+3").right


def test_the_callers_own_time_counts(monkeypatch):
    text, gold = "Answer: " + ", ".join(f"{n}.0" for n in range(99, 0, -1)), ", ".join(map(str, range(1, 100)))
    monkeypatch.setattr(worker, "thread_time", lambda: 0.0)
    assert grade(text, gold).right
    ticks = itertools.count()
    monkeypatch.setattr(worker, "thread_time", lambda: next(ticks) / 10)
    assert grade(text, gold).outcome is Outcome.TIMEOUT
    assert next(ticks) <= 32, "the work stops at the first look at the clock after the deadline"
