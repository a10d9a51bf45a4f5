"""A user's own method, through the public interface alone."""

import ast
import asyncio
import json
import random
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl import CLPOConfig, CLPOTrainer, InputError, report
from clpo_trl._commands.options import parse_options
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._runs.migrations import former_defaults
from clpo_trl._runs.settings import of_config
from clpo_trl.methods import Method, with_question
from clpo_trl.methods.clpo import CLPO
from tests.cli import SAVING, clpo, small_run
from tests.methods import Bench
from tests.oracle import train_by_hand
from tests.rig import ROOT
from tests.scripted import (
    MIXED,
    dataset,
    move_off_reference,
    relative_error,
    scripted_trainer,
    settings,
    verdict,
    weights,
)

HERE = "tests.methods.test_own"


@dataclass
class Again(Method):
    """Some problems, chosen by lot, get a second, smaller group. It remembers each accuracy."""

    n: int = 2
    share: float = 0.5

    def __post_init__(self):
        self.seen = defaultdict(list)

    def begin(self, problems):
        return [{**problem, "again": random.random() < self.share} for problem in problems]

    async def run(self, problem, ctx):
        groups = [await ctx.solve(problem)]
        self.seen[len(self.seen) % 3].append(groups[0].accuracy)
        if problem["again"]:
            groups.append(await ctx.solve(problem, n=self.n + len(self.seen[0]) % 2, prompt="Again"))
            ctx.record("again", trace=problem.get("trace"))
        ctx.metric("memory", sum(map(len, self.seen.values())))
        return [ctx.reinforced(group) for group in groups]

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def method_of(run, **members):
    return dataclass(type("Mine", (Method,), {"run": run, **members}))()


def rollouts(folder):
    return [record for record in read_records(folder / FILE_NAME) if record["type"] == "rollout"]


def own_run(model, folder, method, **options):
    return small_run(model, folder, **{"method": method, "rewrite_func": None} | options)


def test_its_update_is_its_equation_and_a_second_group_has_its_originals_difficulty(tiny_model, tmp_path):
    async def run(self, problem, ctx):
        original = await ctx.solve(problem)
        hinted = await ctx.solve(with_question(problem, "h/RRRW")) if original.accuracy == 0 else None
        ctx.metric("hinted", hinted is not None)
        return [ctx.reinforced(original), ctx.reinforced(hinted)]

    reference, policy = (AutoModelForCausalLM.from_pretrained(tiny_model) for _ in range(2))
    start, groups = weights(move_off_reference(policy)), [("a/RRWW", 1.0), ("h/RRRW", 0.3)]
    expected, _ = train_by_hand(policy, reference, AutoTokenizer.from_pretrained(tiny_model), [groups])
    trainer = scripted_trainer(policy, tmp_path, ["a/RRWW", "b/WWWW"], method=method_of(run))
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5
    logged = trainer.state.log_history[0]
    assert [logged[f"clpo/{name}"] for name in ("hinted", "accuracy", "batch/rewrites")] == [0.5, 0.25, 1]


def test_from_a_recipe_it_is_checked_resumed_exactly_held_to_a_budget_and_reported(terse_model, tmp_path, capsys):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(f"extends: demo/clpo\nmethod: {HERE}.Again\nmethod_options:\n  share: 6e-1\n")

    def command(name, folder, **options):
        flags = own_run(terse_model, tmp_path / folder, None, config=recipe, **SAVING | options)
        code, out, err = clpo(capsys, name, *flags)
        assert code == 0, err
        return out

    assert "names no rounds" in command("check", "whole")
    command("train", "whole", max_steps=3)
    command("train", "broken", max_steps=1)
    command("train", "broken", max_steps=3, resume_from_checkpoint=True)
    whole, broken = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)
    first, _, last = rollouts(tmp_path / "broken")
    assert last["metrics"]["memory"] > 8 and first["again"][0]["trace"], "its state, and a column that only it reads"

    command("train", "budget", max_steps=3, max_generated_tokens=first["metrics"]["generated_tokens"] + 1)
    assert len(rollouts(tmp_path / "budget")) == 2
    assert "chart-own-0" in report(tmp_path / "whole").path.read_text()

    changed = {"method_options": '{"share": 0.7}', "max_steps": 4, "resume_from_checkpoint": True}
    assert (
        "method_options was"
        in clpo(capsys, "train", *own_run(terse_model, tmp_path / "broken", None, config=recipe, **changed))[2]
    )
    assert clpo(capsys, "probe", *own_run(terse_model, tmp_path / "probe", None, config=recipe, limit=4))[0] == 0


def test_an_instance_is_used_as_it_is_and_stored_by_name(tiny_model, tmp_path):
    @dataclass
    class Local(Method):
        choose: object = None
        count: list = field(default_factory=list)

        async def run(self, problem, ctx):
            self.count.append(1)
            return [ctx.reinforced(await ctx.solve(problem))]

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    method = Local(choose=lambda: None)
    trainer = scripted_trainer(tiny_model, tmp_path, method=method, max_steps=2, **SAVING)
    trainer.train()
    assert len(method.count) == 16
    stored = next(read_records(tmp_path / FILE_NAME))["settings"]
    assert stored["method"].endswith(".Local") and list(stored["method_options"]) == ["choose"]
    assert torch.load(tmp_path / "checkpoint-1" / "training_args.bin", weights_only=False).method == stored["method"]
    assert json.loads(trainer.args.to_json_string())["method"] == stored["method"]
    scripted_trainer(tiny_model, tmp_path, method=method, max_steps=2, **SAVING).train(str(tmp_path / "checkpoint-1"))
    assert len(method.count) == 16
    scripted_trainer(tiny_model, tmp_path / "another seed", method=method).train()
    assert len(method.count) == 8


def test_an_instances_options_are_stored_by_value(tmp_path):
    options = CLPOConfig(**settings(tmp_path, method=Again(n=Again(3), share={"b", "a"}))).to_dict()["method_options"]
    assert options == {"n": {"n": 3, "share": 0.5}, "share": ["a", "b"]}


@dataclass
class Narrow(CLPO):
    restructure: str = "hard"


@pytest.mark.parametrize(
    ("given", "restructure"),
    [
        ({"method": f"{HERE}.Narrow"}, "hard"),
        ({"method": f"{HERE}.Narrow", "restructure": "both"}, "both"),
        ({"config": "demo/grpo", "method": CLPO(restructure="hard")}, "hard"),
        ({"config": "demo/grpo", "method_options": {"restructure": "medium"}}, "medium"),
        ({"config": "demo/grpo", "method": f"{HERE}.Narrow", "method_options": {"restructure": "both"}}, "both"),
    ],
)
def test_the_last_word_on_an_option_is_used_and_logged(given, restructure):
    options = parse_options("check", "", {"config": "demo/clpo"} | given, dry_run=True)
    assert options.method.restructure == options.config.to_dict()["restructure"] == restructure


def test_a_run_of_another_method_is_not_taken_for_one_of_an_earlier_release(tmp_path):
    stored = of_config(CLPOConfig(**settings(tmp_path, method="raft"))) | {"dataset_as_is": False}
    assert former_defaults(stored) == {}


def test_an_added_problem_may_lack_columns_and_a_text_is_asked_as_a_chat(tiny_model, tmp_path):
    async def run(self, problem, ctx):
        group = await ctx.solve(problem, prompt="x/RRWW")
        ctx.metric("unscored", None)
        return [ctx.reinforced(group)]

    def reward(completions, solution, **kwargs):
        golds.extend(solution[::4])
        return verdict(completions)

    added, golds = {"prompt": [{"role": "user", "content": "new"}]}, []
    method = method_of(run, begin=lambda self, problems: [added, *problems])
    trainer = scripted_trainer(tiny_model, tmp_path, method=method, trainer={"reward_funcs": reward})
    rollout, metrics = trainer.roll_out([trainer.train_dataset[0]])
    prompt = trainer.processing_class.decode(rollout.lots[0].rows[0].sample.prompt_ids)
    assert golds == [None, "77"] and "unscored" not in metrics and prompt.startswith("<|im_start|>user\nx/RRWW")


def test_a_failure_in_its_code_saves_the_state_of_the_last_whole_rollout(tiny_model, tmp_path):
    @dataclass
    class Failing(Again):
        share: float = 0

        def finish(self, lots):
            if sum(map(len, self.seen.values())) > 8:
                raise KeyError("mine")
            return lots

    with pytest.raises(KeyError, match="mine"):
        (trainer := scripted_trainer(tiny_model, tmp_path, method=Failing(), max_steps=2)).train()
    assert (tmp_path / "checkpoint-1" / "method.pkl").exists() and sum(map(len, trainer.method.seen.values())) == 8


def test_unlike_calls_share_a_round():
    async def run(self, problem, ctx):
        if problem["prompt"] == "b/WWWW":
            await ctx.batched(sorted, 1)
        groups = await ctx.gather(ctx.solve(problem, n=2), ctx.solve(problem, n=3, prompt="x/RRW", name="other"))
        return list(map(ctx.reinforced, groups))

    bench = Bench(["a/RWWW", "b/WWWW"], method=method_of(run))
    metrics = bench.metrics(bench.roll())
    assert [[order.n for order in orders] for orders in bench.policy.rounds] == [[2, 3, 2, 3]]
    assert (metrics["tokens/solve"], metrics["tokens/other"], metrics["batch/groups"]) == (40, 60, 3)


def test_a_prefix_is_read_and_graded_but_neither_trained_on_nor_counted(terse_model, tmp_path):
    async def run(self, problem, ctx):
        (first,) = (await ctx.solve(problem, n=1, prefix="R is")).completions
        return [ctx.imitated(await ctx.solve(problem, n=1, prefix=[*first.sample.prefix_ids, 70], name="more"))]

    config = CLPOConfig(**settings(tmp_path, 1, method=method_of(run), max_completion_length=5))
    trainer = CLPOTrainer(terse_model, verdict, config, dataset(["q"]))
    rollout, metrics = trainer.roll_out(list(trainer.train_dataset))
    ((row,),) = (lot.rows for lot in rollout.lots)
    assert row.sample.text.startswith("R isg") and trainer.processing_class.decode(row.sample.prompt_ids).endswith(
        "R isg"
    )
    assert metrics["tokens/more"] == row.sample.length <= 5 and metrics["accuracy"] == 1


def test_a_rollout_in_which_every_problem_is_skipped(tiny_model, tmp_path):
    trainer = scripted_trainer(tiny_model, tmp_path, method=method_of(Again.run, begin=lambda self, problems: []))
    trainer.train()
    assert rollouts(tmp_path)[0]["metrics"]["updates/empty"] == 1 and report(tmp_path).path.exists()


async def _returns_a_group(self, problem, ctx):
    return [await ctx.solve(problem)]


async def _forgets_to_return(self, problem, ctx):
    await ctx.solve(problem)


async def _awaits_asyncio(self, problem, ctx):
    await asyncio.sleep(0)


async def _takes_our_name(self, problem, ctx):
    ctx.metric("accuracy", 1)
    return []


async def _takes_our_key(self, problem, ctx):
    ctx.record("rewrites", text="Another wording")


async def _asks_no_teacher(self, problem, ctx):
    await ctx.write("Hello", by="teacher")


async def _keeps_a_function(self, problem, ctx):
    self.kept = lambda: None
    return []


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (_returns_a_group, "must return a list of what ctx.reinforced"),
        (_forgets_to_return, "must return a list of what ctx.reinforced"),
        (_awaits_asyncio, "can await only the calls of its ctx"),
        (_takes_our_name, "logs 'accuracy' itself"),
        (_takes_our_key, "key 'rewrites' of its own"),
        (_asks_no_teacher, "needs a teacher"),
        (_keeps_a_function, "state_dict of Mine cannot be saved"),
    ],
)
def test_a_mistake_in_it_is_named_in_the_first_rollout(tiny_model, tmp_path, run, message):
    stateful = {"state_dict": lambda self: dict(vars(self)), "load_state_dict": lambda self, state: None}
    with pytest.raises(InputError, match=message):
        scripted_trainer(tiny_model, tmp_path, method=method_of(run, **stateful)).train()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "no_such.Thing"}, "cannot import 'no_such.Thing'"),
        ({"method": "random.Random"}, "extends clpo_trl.methods.Method"),
        ({"method": Again}, "an instance of it"),
        ({"method": method_of(lambda self, problem, ctx: [])}, "needs `async def run"),
        ({"method": method_of(Again.run, state_dict=Again.state_dict)}, "needs both state_dict and load_state_dict"),
        ({"method": f"{HERE}.Again", "method_options": {"m": 1}}, "m=1 would do nothing.*fields: n, share"),
        ({"method": f"{HERE}.Again", "method_options": {"n": "few"}}, "n is 'few'"),
        ({"method": Again(), "rewrite_attempts": 2}, "rewrite_attempts=2 would do nothing.*for clpo, rewrite_first"),
        ({"method": "raft", "method_options": {"critic": "fixed"}}, "critic=fixed would do nothing under method=raft"),
        ({"restructure": "hard", "method_options": {"restructure": "none"}}, "set twice"),
        ({"restructure": "hard", "method": CLPO(restructure="none")}, "set twice"),
        ({"method": CLPO(rewrite_func=print)}, "Give rewrite_func to the trainer"),
    ],
)
def test_what_the_config_refuses(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        CLPOConfig(**settings(tmp_path, **options))


def test_a_rewriter_is_refused_where_nothing_would_call_it(tmp_path):
    with pytest.raises(InputError, match="rewrite_func would do nothing under method=raft"):
        scripted_trainer("no/such-model", tmp_path, method="raft", trainer={"rewrite_func": print})


def test_a_built_in_method_is_the_same_run_however_it_is_given(tmp_path):
    ways = [{"restructure": "hard"}, {"method_options": {"restructure": "hard"}}, {"method": CLPO(restructure="hard")}]
    first, *others = (CLPOConfig(**settings(tmp_path, **way)).to_dict() for way in ways)
    assert others == [first] * 2


def test_a_layer_that_names_another_method_drops_the_earlier_ones_options_but_not_its_own(tiny_model, tmp_path, capsys):
    flags = own_run(tiny_model, tmp_path, "raft")
    assert clpo(capsys, "check", *flags)[0] == 0
    code, _, err = clpo(capsys, "check", *flags, "--rewrite_same_numbers", "true")
    assert code == 2 and "would do nothing under method=raft" in err


@pytest.mark.parametrize("name", ["_generate_and_score_completions", "_compute_loss", "_generate_single_turn"])
def test_an_override_that_would_never_be_called_is_refused(tmp_path, name):
    kind = type("Mine", (type("Mixin", (), {name: lambda self: None}), CLPOTrainer), {})
    with pytest.raises(InputError, match=rf"Mine overrides `{name}`.*own-method\.md"):
        kind("no/such-model", verdict, CLPOConfig(**settings(tmp_path)), dataset(MIXED))


def test_the_examples_are_short_and_do_what_they_say(terse_model, tmp_path, capsys, monkeypatch):
    tree = ast.parse((ROOT / "examples" / "own_method.py").read_text())
    assert [its.end_lineno - its.lineno < 38 for its in tree.body if isinstance(its, ast.ClassDef)] == [True, True]
    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT)])

    flags = own_run(terse_model, tmp_path, "own_method.HintFromSolution", reward_funcs=None, max_steps=1)
    assert clpo(capsys, "train", *flags)[0] == 0
    metrics = rollouts(tmp_path)[0]["metrics"]
    assert metrics["tokens/hinted"] > 0 and metrics["hinted_accuracy"] == 0

    bench = Bench(["a/RRRR", "b/RWWW"], method="own_method.SkipSolved")
    epochs = [bench.metrics(bench.roll()) for _ in range(3)]
    assert [(its["problems"], its["skipped"]) for its in epochs] == [(2, 0), (1, 0.5), (2, 0)]


def test_the_interface_imports_no_torch():
    code = "import sys; from clpo_trl.methods import _choice; _choice.built_in(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
