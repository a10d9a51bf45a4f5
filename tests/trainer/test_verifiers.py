"""Which reward function judges each problem."""

import json
import random

import pytest
from trl.rewards import get_repetition_penalty_reward, think_format_reward

from clpo_trl import InputError
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._sampling.verdicts import Silence
from tests.cli import clpo, small_run
from tests.scripted import dataset, scripted_trainer, verdict

TASKS = {"a1/RWWW": None, "b1/RRWW": None, "a2/WWWW": None, "b2/RRRW": None}


def of_task(letter, problem, **kwargs):
    return [reward if name[0] == letter else None for name, reward in zip(problem, verdict(**kwargs), strict=True)]


def task_a(**kwargs):
    return of_task("a", **kwargs)


async def task_b(**kwargs):
    return of_task("b", **kwargs)


def bonus(prompts, **kwargs):
    return [1.0] * len(prompts)


def format_reward(**kwargs):
    return bonus(**kwargs)


def metrics(model, folder, rewards, **options):
    scripted_trainer(model, folder, TASKS, trainer={"reward_funcs": rewards}, restructure="none", **options).train()
    return next(record["metrics"] for record in read_records(folder / FILE_NAME) if record["type"] == "rollout")


@pytest.mark.parametrize(
    ("rewards", "named"),
    [
        ([think_format_reward, verdict], None),
        ([format_reward, get_repetition_penalty_reward(), verdict], None),
        ([task_a, task_b], None),
        ([think_format_reward, task_b, bonus, task_a], None),
        ([bonus, task_a, task_b], ["task_a", "task_b"]),
        ([bonus, verdict, task_a], ("task_a", "verdict")),
    ],
)
def test_each_problem_is_judged_by_the_reward_of_its_task(tiny_model, tmp_path, rewards, named):
    found = metrics(tiny_model, tmp_path, rewards, accuracy_reward_func=named)
    assert (found["accuracy"], found["share/unscorable"], found["batch/groups"]) == (6 / 16, 0, 3)


def test_a_bonus_judges_nothing_and_the_run_asks_if_it_should(tiny_model, tmp_path):
    found = metrics(tiny_model, tmp_path / "short", [task_a, bonus])
    assert (found["accuracy"], found["share/unscorable"]) == (1 / 8, 0.5)
    with pytest.raises(InputError, match=r"task_a leaves many problems unscored\. bonus scores those"):
        metrics(tiny_model, tmp_path / "long", [task_a, bonus], max_steps=9)
    assert metrics(tiny_model, tmp_path / "told", [task_a, bonus], max_steps=9, accuracy_reward_func="task_a")


def test_a_task_whose_reward_shares_a_few_problems_is_still_judged(tiny_model, tmp_path):
    def mostly_b(problem, **kwargs):
        return [reward if name[:2] != "a2" else None for name, reward in zip(problem, verdict(**kwargs), strict=True)]

    assert metrics(tiny_model, tmp_path, [task_a, mostly_b])["share/unscorable"] == 0


def nothing(prompts, **kwargs):
    return [float("nan")] * len(prompts)


def never_above_zero(**kwargs):
    return [min(reward, 0) for reward in verdict(**kwargs)]


@pytest.mark.parametrize(
    ("rewards", "message"),
    [([task_a, nothing], "nothing has returned only None or NaN"), ([never_above_zero], "from -1 to 0 .*threshold")],
)
def test_other_rewards_that_cannot_teach_stop_the_run(tiny_model, tmp_path, rewards, message):
    with pytest.raises(InputError, match=message):
        metrics(tiny_model, tmp_path, rewards, max_steps=7)


def test_a_validation_that_scores_nothing_gives_no_score(tiny_model, tmp_path):
    given = {"reward_funcs": task_a, "eval_dataset": dataset(["b/RRWW"])}
    with pytest.raises(InputError, match="scored no validation problem"):
        scripted_trainer(tiny_model, tmp_path, TASKS, trainer=given).evaluate()


def only_with_tests(tests, completion_ids, **kwargs):
    return [float(sum(ids) % 2) if its else None for its, ids in zip(tests, completion_ids, strict=True)]


@pytest.mark.parametrize("flags", [(), ("--accuracy_reward_func", "math_reward", "only_with_tests")])
def test_the_command_keeps_a_second_task_that_has_no_golds(capsys, tiny_model, tmp_path, flags):
    rows = [{"problem": f"What is {n} + 50?", "answer": n + 50} for n in range(2)]
    rows += [{"problem": f"Write {name}.", "tests": "assert True"} for name in ("sort", "merge")]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = small_run(
        tiny_model, tmp_path / "run", dataset_name=tmp_path / "data.jsonl", reward_funcs=None, max_steps=1
    )
    code, _, err = clpo(capsys, "train", *words, "--reward_funcs", "math_reward", f"{__name__}.only_with_tests", *flags)
    assert code == 0, err
    found = list(read_records(tmp_path / "run" / FILE_NAME))[1]["metrics"]
    assert found["share/unscorable"] == 0 and found["updates/applied"] == 1


@pytest.mark.parametrize(("steps", "good", "stops_after"), [(1, 0, 0), (2, 0, 1), (30, 0, 4), (30, 5, 7)])
def test_a_reward_that_scores_nothing_stops_the_run(tiny_model, tmp_path, steps, good, stops_after):
    def fails(trainer_state, **kwargs):
        return verdict(**kwargs) if trainer_state.global_step < good else [None] * len(kwargs["prompts"])

    with pytest.raises(InputError, match="the verifier scored nothing"):
        metrics(tiny_model, tmp_path, [fails], max_steps=steps)
    assert [record["type"] for record in read_records(tmp_path / FILE_NAME)] == ["run", *["rollout"] * stops_after]
    assert not (tmp_path / "_finished").exists()


@pytest.mark.parametrize("share", [0.02, 0.3, 0.6])
def test_bad_golds_at_random_stop_nothing_and_a_silent_process_does(share):
    draw, silence = random.Random(0), Silence()

    def rollouts(count, silent=None):
        for _ in range(count):
            silence.note([[None if rank == silent or draw.random() < share else True] * 4 for rank in range(8)], 4)

    rollouts(500)
    with pytest.raises(InputError, match="on process 5"):
        rollouts(40, silent=5)
