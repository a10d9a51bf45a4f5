"""What we assume of each private member of another library, shown on that library's own classes."""

import argparse
import ast
import inspect
import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, call

import pytest
import torch
import transformers.integrations.deepspeed as zero
import trl
from accelerate.utils.deepspeed import DeepSpeedOptimizerWrapper
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from clpo_trl import CLPOConfig, CLPOTrainer, InputError
from clpo_trl._compat import hooks, members
from clpo_trl._compat.decoding import decoding_by
from clpo_trl._compat.members import Upstream
from tests.rig import ROOT
from tests.scripted import (
    MIXED,
    FixedSampling,
    ScriptedTrainer,
    Snapshots,
    dataset,
    scripted_trainer,
    settings,
    verdict,
    weights,
)

COVERED = {"_merge_lora", "_llm_weights_sleeping"}  # in test_generation.py


def covers(names):
    COVERED.update(names.split())
    return lambda test: test


class Stock(FixedSampling, GRPOTrainer):
    pass


@pytest.fixture
def stock(tiny_model, tmp_path):
    def build(kind=Stock, reward=verdict, **options):
        data = dataset(list(MIXED)[:2])
        return kind(tiny_model, reward, GRPOConfig(**settings(tmp_path, 2, beta=0.0, **options)), data, data)

    return build


def record_calls(trainer, *names):
    calls = []
    for name in names:
        method = getattr(trainer, name)
        setattr(trainer, name, lambda *a, name=name, method=method, **k: calls.append(name) or method(*a, **k))
    return calls


@covers("_tokenizer _dist")
def test_a_trainer_lends_its_tokenizer_and_its_policy_with_the_weights_whole(stock, monkeypatch):
    trainer, summon = stock(GRPOTrainer), MagicMock()
    assert Upstream(trainer).tokenizer is trainer.processing_class
    monkeypatch.setattr("torch.distributed.fsdp.FullyShardedDataParallel.summon_full_params", summon)
    for version, calls in ((None, []), (2, []), (1, [call(trainer.model, recurse=False)])):
        monkeypatch.setattr(trainer._dist, "fsdp_version", version)
        with Upstream(trainer).generating() as model:
            assert model is trainer.model and summon.call_args_list == calls


@covers("_prefill _update_model_kwargs_for_generation _get_logits_processor _valid_auto_compile_criteria")
@pytest.mark.parametrize("cache", [{}, {"cache_implementation": "static"}, {"use_cache": False}], ids=str)
def test_our_steps_give_the_scores_of_generates_own_loop(tiny_model, cache):
    model, scores = AutoModelForCausalLM.from_pretrained(tiny_model), []
    ids = torch.tensor([[5, 6, 7], [0, 0, 8]])
    options = {"do_sample": True, "top_p": 0.5, "repetition_penalty": 2.0, "max_new_tokens": 4, **cache}
    options |= {"input_ids": ids, "attention_mask": ids.sign()}
    usual = model.generate(**options, temperature=0.5, output_scores=True, return_dict_in_generate=True)

    def loop(decoding):
        assert (decoding.cache is None) == bool(cache)
        for place, tokens in enumerate(usual.sequences[:, 3:].T):
            scores.append(decoding.filtered(decoding.read(), lambda ids, scores: scores * 2))
            assert decoding.write(tokens[:, None]) == [place == 3] * 2
            yield

    model.generate(**options, custom_generate=decoding_by(loop))
    torch.testing.assert_close(scores, list(usual.scores))


@covers("_has_unfinished_sequences")
@pytest.mark.parametrize(("sharded", "processes"), [(True, 2), (True, 1), (False, 2)])
def test_a_shard_that_has_ended_runs_on_until_all_have(tiny_model, monkeypatch, sharded, processes):
    """`tests/distributed/test_methods.py` shows it with real processes."""
    model, passes, others = AutoModelForCausalLM.from_pretrained(tiny_model), [], iter([0, 1, 1, 0])
    model._is_fsdp_managed_module = sharded
    model.register_forward_hook(lambda *_: passes.append(1))
    monkeypatch.setattr("clpo_trl._compat.decoding.PartialState", lambda: SimpleNamespace(num_processes=processes))
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda flag, op: flag.add_(next(others)))

    def loop(decoding):
        decoding.write(decoding.read().argmax(1, keepdim=True))
        yield
        decoding.read()

    model.generate(torch.tensor([[5, 6]]), max_new_tokens=2, custom_generate=decoding_by(loop))
    assert len(passes) == (4 if sharded and processes > 1 else 2)


@covers("_attn_implementation")
@pytest.mark.parametrize("name", ["eager", "sdpa"])
def test_a_model_names_its_attention(tiny_model, name):
    assert members.attention_of(AutoModelForCausalLM.from_pretrained(tiny_model, attn_implementation=name)) == name


def test_the_methods_that_a_subclass_may_not_override_are_those_that_no_run_reaches(tiny_model, tmp_path, monkeypatch):
    """Those that we override without calling TRL's are reached under their name. Each option here reaches one more."""

    def reward(log_extra, log_metric, **kwargs):
        log_extra("note", kwargs["prompts"])
        log_metric("count", 1)
        return verdict(**kwargs)

    own = {name: its for name in vars(GRPOTrainer) if inspect.isfunction(its := getattr(GRPOTrainer, name))}
    reached = set()

    def watch(name):
        def watched(*args, **kwargs):
            reached.add(name)
            return own[name](*args, **kwargs)

        return staticmethod(watched) if isinstance(vars(GRPOTrainer)[name], staticmethod) else watched

    for name in own:
        monkeypatch.setattr(GRPOTrainer, name, watch(name))
    data = dataset(list(MIXED)[:2])
    options = {"eval_strategy": "steps", "per_device_eval_batch_size": 8, "metric_for_best_model": "reward"}
    options |= {"save_strategy": "steps", "save_steps": 1, "eval_steps": 1, "max_steps": 2, "top_entropy_quantile": 0.5}
    config = CLPOConfig(**settings(tmp_path, 2, drop_validation_copies=False, restructure="none", **options))
    trainer = ScriptedTrainer(tiny_model, reward, config, data, data)
    trainer.train()
    trainer.train(str(tmp_path / "checkpoint-1"))
    overridden = {name for name in own if getattr(CLPOTrainer, name) is not getattr(GRPOTrainer, name)}
    assert own.keys() - reached - overridden == set(hooks.NEVER_CALLED)


@covers("_calculate_rewards _pending_extra_logs _pending_metrics")
def test_reward_functions_get_the_columns_and_may_leave_notes(stock):
    def reward(prompts, completions, completion_ids, tag, log_extra, log_metric, **kwargs):
        log_extra("seen", list(zip(prompts, completions, completion_ids, strict=True)))
        log_metric("count", 2)
        return tag

    trainer, rows = stock(reward=reward), [{"prompt": "p", "tag": 3}, {"prompt": "q", "tag": None}]
    matrix = Upstream(trainer).call_rewards(rows, ["c", "d"], [[1], [2]])
    assert matrix.shape == (2, 1) and matrix[0] == 3 and matrix[1].isnan()
    assert Upstream(trainer).take_reward_notes() == ({"seen": [("p", "c", [1]), ("q", "d", [2])]}, {"count": [2]})
    assert Upstream(trainer).take_reward_notes() == ({}, {})


@covers("_metrics _logs")
def test_what_we_hand_over_is_logged_once(stock, tmp_path):
    trainer = stock(log_completions=True)
    table = Upstream(trainer).completions_table
    for column in (table["prompt"], table["completion"], table["extra"]["note"]):
        column.append("some text")
    for column in (table["advantages"], table["rewards"]["verdict"]):
        column.append(0.5)
    for training, prefix in ((True, ""), (False, "eval_")):
        trainer.model.train(training)
        for value in (1, 3):
            Upstream(trainer).log_metrics({"mean": value})
            Upstream(trainer).log_metrics({"last": value}, averaged=False)
        trainer.log({})
        trainer.log({})
        first, second = trainer.state.log_history[-2:]
        assert (first[f"{prefix}mean"], first[f"{prefix}last"], f"{prefix}mean" in second) == (2, 3, False)
    assert (tmp_path / "completions" / "completions_00000.parquet").read_bytes().count(b"some text") >= 3


@covers("_last_world_entropy _save_checkpoint _get_output_dir _initial_global_step")
def test_a_checkpoint_holds_the_entropy_and_a_resume_knows_its_first_step(stock, tmp_path):
    trainer = stock(use_adaptive_entropy=True)
    assert Upstream(trainer).last_entropy == float("inf")
    trainer.train()
    Upstream(trainer).last_entropy = 0.25
    Upstream(trainer).save_checkpoint()
    assert (Upstream(trainer).first_step, trainer._get_output_dir(trial=None)) == (0, str(tmp_path))
    assert 0.25 in json.loads((tmp_path / "checkpoint-1" / "entropy_ctrl_state.json").read_text()).values()
    resumed = stock(max_steps=2)
    resumed.train(str(tmp_path / "checkpoint-1"))
    assert Upstream(resumed).first_step == 1


@covers("_is_overflow _get_grad_norm")
def test_a_step_can_be_called_off_when_its_norm_is_taken(stock):
    trainer, seen = stock(optim="adamw_torch", lr_scheduler_type="linear", max_steps=3), Snapshots()
    trainer.add_callback(seen)
    norm = trainer._get_grad_norm

    def deciding(*args, **kwargs):
        Upstream(trainer).set_step_skipped(trainer.state.global_step == 1)
        return norm(*args, **kwargs)

    trainer._get_grad_norm = deciding
    trainer.train()
    assert seen.same(0, 1) and not seen.same(1, 2)


@pytest.mark.parametrize("skipped", [True, False])
def test_under_deepspeed_too(stock, skipped):
    wrapper = DeepSpeedOptimizerWrapper(SimpleNamespace(overflow=not skipped))
    trainer = SimpleNamespace(accelerator=SimpleNamespace(), is_deepspeed_enabled=True, optimizer=wrapper)
    Upstream(trainer).set_step_skipped(skipped)
    assert wrapper.step_was_skipped == skipped


@covers("_run_epoch _prepare_inputs _clip_grad_norm _maybe_log_save_evaluate _evaluate _save _get_train_sampler")
@covers("_finalize_training")
def test_the_training_loop_calls_our_hooks_in_this_order(stock):
    every_step = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    trainer = stock(max_grad_norm=1.0, eval_on_start=True, per_device_eval_batch_size=8, **every_step)
    validation = ["_evaluate", "_prepare_inputs"]
    step = ["_prepare_inputs"] * 2 + ["_clip_grad_norm", "_get_grad_norm", "_maybe_log_save_evaluate"]
    expected = ["_get_train_sampler", *validation, "_run_epoch", *step, *validation, "_save_checkpoint", "_save"]
    calls = record_calls(trainer, *set(expected), "_finalize_training")
    trainer.train()
    assert calls == [*expected, "_maybe_log_save_evaluate", "_finalize_training"]


def test_the_order_of_problems_moves_on_with_each_iteration(stock):
    def orders(skip):
        sampler = stock(shuffle_dataset=True)._get_train_sampler(dataset(MIXED))
        return [next(iter(sampler)) if skip else list(sampler), list(sampler)]

    assert orders(skip=False)[0] != orders(skip=False)[1] == orders(skip=True)[1]


@covers("_set_signature_columns_if_needed _signature_columns")
def test_remove_unused_columns_keeps_the_signature_columns(stock):
    class KeepsMore(Stock):
        def _set_signature_columns_if_needed(self):
            super()._set_signature_columns_if_needed()
            self._signature_columns = [*self._signature_columns, "solution"]

    def columns(kind):
        return set(next(iter(stock(kind, remove_unused_columns=True).get_train_dataloader()))[0])

    assert (columns(Stock), columns(KeepsMore)) == ({"prompt"}, {"prompt", "solution"})


@covers("_push_from_checkpoint _finish_current_push _internal_call _tag_names")
def test_only_a_checkpoint_or_a_users_own_save_pushes(stock, tmp_path):
    trainer = stock(type("Tagged", (Stock,), {"_tag_names": ["mine"]}), save_strategy="steps", save_steps=1)
    trainer.args.push_to_hub, trainer.push_to_hub, trainer._push_from_checkpoint = True, MagicMock(), MagicMock()
    trainer.push_in_progress = running = MagicMock(is_done=lambda: False)
    Upstream(trainer).save_without_pushing()
    assert running.wait_until_done.called and (tmp_path / "model.safetensors").exists()
    trainer.train()
    trainer._push_from_checkpoint.assert_called_once_with(str(tmp_path / "checkpoint-1"))
    assert not trainer.push_to_hub.called and trainer.model.model_tags == ["mine"]


@covers("_name")
def test_trl_calls_a_trainer_by_its_name(stock, tmp_path):
    stock(type("Named", (Stock,), {"_name": "Mine"})).create_model_card()
    assert "trained with Mine" in (tmp_path / "README.md").read_text()


@covers("_determine_best_metric _load_rng_state")
def test_only_a_higher_score_is_a_new_best_and_a_resume_loads_the_generators(stock, tmp_path):
    trainer = stock(save_strategy="steps", save_steps=1, metric_for_best_model="reward", max_steps=2)
    trainer.train()
    assert [trainer._determine_best_metric({"eval_reward": score}, None) for score in (1, 1, 2)] == [True, False, True]
    assert (trainer.state.best_metric, trainer.state.best_global_step) == (2, 2)
    calls = record_calls(trainer, "_load_rng_state", "training_step")
    trainer.train(str(tmp_path / "checkpoint-1"))
    assert calls[:2] == ["_load_rng_state", "training_step"]


@covers("_get_default_store")
def test_the_processes_store_takes_keys_of_ours():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        members.shared_store("one").set("stop", "15")
        assert members.shared_store("one").get("stop") == b"15" and not members.shared_store("two").check(["stop"])
    finally:
        torch.distributed.destroy_process_group()


@covers("_register_atexit")
def test_a_thread_that_hangs_does_not_hold_up_the_exit_for_ever():
    code = "import threading, os; from concurrent.futures import ThreadPoolExecutor as Pool; Pool().submit(input)\n"
    code += "threading._register_atexit(lambda: os._exit(3))"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 3


@covers("_last_lr")
def test_a_schedule_reports_the_rates_that_it_last_saw():
    schedule = torch.optim.lr_scheduler.LambdaLR(torch.optim.SGD([torch.zeros(1)], lr=1.0), lambda step: 1)
    schedule.optimizer.param_groups[0]["lr"] = 0.5
    members.refresh_last_rates(schedule)
    assert schedule.get_last_lr() == [0.5]


@covers("_hf_deepspeed_config_weak_ref")
def test_zero3_is_a_global_that_a_block_can_leave():
    config = MagicMock(is_zero3=lambda: True)
    zero.set_hf_deepspeed_config(config)
    try:
        with members.outside_zero3():
            assert not zero.is_deepspeed_zero3_enabled()
        assert zero.is_deepspeed_zero3_enabled()
    finally:
        zero.unset_hf_deepspeed_config()


@covers("_actions _VALID_DICT_FIELDS")
def test_parsers_and_configs_list_their_options():
    parser = argparse.ArgumentParser(add_help=False)
    assert [parser.add_argument("--one")] == members.actions_of(parser)
    assert CLPOConfig(teacher_generation_kwargs='{"top_k": 5}').teacher_generation_kwargs == {"top_k": 5}


def private_names(path):
    """Those that the file uses on some object, and those that it defines."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            own = isinstance(node.ctx, ast.Store) and getattr(node.value, "id", None) == "self"
            if own or getattr(node.value, "id", None) != "self" or path.name in ("_trainer.py", "hooks.py"):
                (defined if own else used).add(node.attr)
        elif isinstance(node, ast.keyword):
            used.add(node.arg or "")
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("clpo_trl"):
            used.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ClassDef):
            targets = [getattr(line, "target", getattr(line, "targets", [line])) for line in node.body]
            for target in (each[0] if isinstance(each, list) else each for each in targets):
                defined.add(getattr(target, "name", getattr(target, "id", "")))
    return ({name for name in names if name.startswith("_") and name[-2:] != "__"} for names in (used, defined))


def test_one_folder_names_private_members_and_each_has_its_contract(stock):
    found = {path: tuple(private_names(path)) for path in (ROOT / "clpo_trl").rglob("*.py")}
    inside = {path for path in found if path.parent.name == "_compat"}
    ours = set().union(*(defined for path, (_, defined) in found.items() if path not in inside)) - set(dir(stock()))
    documented = {"_exit", "_replace", "_asdict", "_fields"}  # os and named tuples
    strangers = {path: used - ours - documented for path, (used, _) in found.items() if path not in inside}
    assert {path: names for path, names in strangers.items() if names} == {}
    assert not next(defined for path, (_, defined) in found.items() if path.name == "_trainer.py") & set(dir(stock()))
    assert set().union(*(used | defined for path in inside for used, defined in [found[path]])) - ours == COVERED


def test_at_most_eight_swaps_in_other_libraries():
    """`_hub.py` has the last, by itself, since it may not import TRL."""
    nodes = [
        node for path in (ROOT / "clpo_trl" / "_compat").glob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    assert 0 < sum(isinstance(node, ast.Call) and getattr(node.func, "id", "") == "swapped" for node in nodes) <= 7


def test_an_untested_trl_is_named_before_any_model_loads(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(trl, "__version__", "1.17.1")
    with pytest.raises(InputError, match=r"tested with TRL 1\.20, but TRL 1\.17\.1 is installed. Run `pip install"):
        scripted_trainer(str(tmp_path / "absent"), tmp_path)
    monkeypatch.setattr(trl, "__version__", "1.21.0.dev0")
    with pytest.warns(UserWarning, match=r"but TRL 1\.21\.0\.dev0 is installed"):
        assert weights(scripted_trainer(tiny_model, tmp_path).model)


def test_a_hook_that_upstream_has_dropped_is_an_error(tmp_path, monkeypatch):
    owner = next(kind for kind in inspect.getmro(GRPOTrainer) if "_get_grad_norm" in vars(kind))
    monkeypatch.delattr(owner, "_get_grad_norm")
    with pytest.raises(InputError, match="has no `_get_grad_norm`"):
        scripted_trainer(str(tmp_path / "absent"), tmp_path)
