"""What we assume of each private member of another library, shown on that library's own classes."""

import argparse
import ast
import inspect
import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
import transformers.integrations.deepspeed as zero
import trl
from accelerate.utils.deepspeed import DeepSpeedOptimizerWrapper
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from clpo_trl import CLPOConfig, InputError
from clpo_trl._compat import members
from clpo_trl._sampling.sampler import Vllm
from tests.rig import ROOT
from tests.scripted import MIXED, FixedSampling, Snapshots, dataset, scripted_trainer, settings, verdict, weights

COVERED = {"_merge_lora"}  # in test_generation.py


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


@covers("_tokenizer _generate_single_turn")
def test_generation_gives_each_prompt_its_own_tokens_under_the_current_settings(stock):
    trainer = stock(GRPOTrainer, top_k=1)
    prompts = [members.tokenizer_of(trainer).encode(text) for text in ("a", "a longer one")]
    with members.swapped(trainer.generation_config, max_new_tokens=3):
        found = members.generate(trainer, prompts, 1)
    alone = [trainer.model.generate(torch.tensor([ids]), max_new_tokens=3)[0, len(ids) :].tolist() for ids in prompts]
    assert found == (alone, None, None)


@pytest.fixture
def with_engine(stock, monkeypatch):
    """TRL's own `VLLMGeneration` around a stand-in for vLLM. `tests/distributed/test_vllm.py` runs the real one."""

    def build(mode):
        def generate(prompts, **kwargs):
            count = len(prompts) * kwargs["n"]
            return {"prompt_ids": prompts, "completion_ids": [[7]] * count, "logprobs": [[[-1.0]]] * count}

        server = MagicMock(generate=MagicMock(side_effect=generate))
        monkeypatch.setattr(vllm_generation.VLLMGeneration, "_init_vllm", lambda self: None)
        monkeypatch.setattr(vllm_generation, "SamplingParams", dict, raising=False)
        trainer = stock(GRPOTrainer)
        engine = vllm_generation.VLLMGeneration(trainer.model, trainer.accelerator, trainer.processing_class, mode)
        engine.llm, engine.vllm_client, engine._weight_metadata = MagicMock(), server, []
        engine.llm.generate.return_value, engine.enable_sleep_mode = [], mode == "colocate"
        trainer.use_vllm, trainer.vllm_generation = True, engine
        return trainer, engine

    return build


@covers("_last_loaded_step _llm_weights_sleeping")
def test_trl_sends_weights_again_only_after_a_step_or_a_sleep(with_engine):
    trainer, engine = with_engine("colocate")
    members.send_weights(trainer)
    engine.llm.wake_up.assert_called_once_with(tags=["weights"])
    syncs = record_calls(engine, "sync_weights")
    with members.swapped(engine, enable_sleep_mode=False, generation_kwargs={"max_tokens": 5}):
        members.generate(trainer, [[1]], 1)
        assert not syncs and engine.llm.generate.call_args.kwargs["sampling_params"]["max_tokens"] == 5
        trainer.state.global_step += 1
        members.generate(trainer, [[1]], 1)
    assert len(syncs) == 1 and not engine.llm.sleep.called
    members.put_to_sleep(engine)
    members.generate(trainer, [[1]], 1)
    assert len(syncs) == 2


@pytest.mark.parametrize("stay", [True, False])
def test_so_we_send_them_ourselves_once_training_is_over(with_engine, stay):
    trainer, engine = with_engine("server")
    members.send_weights(trainer)
    syncs = record_calls(engine, "sync_weights")
    with Vllm(trainer).awake(stay):
        assert len(syncs) == 1


def test_a_server_is_sent_the_first_copy_of_each_prompt(with_engine):
    trainer, engine = with_engine("server")
    members.send_weights(trainer)
    assert members.generate(trainer, [[1], [1], [2], [2]], 2) == ([[7]] * 4, [[-1.0]] * 4, None)
    assert engine.vllm_client.generate.call_args.kwargs["prompts"] == [[1], [2]]


@covers("_calculate_rewards _pending_extra_logs _pending_metrics")
def test_reward_functions_get_the_columns_and_may_leave_notes(stock):
    def reward(prompts, completions, completion_ids, tag, log_extra, log_metric, **kwargs):
        log_extra("seen", list(zip(prompts, completions, completion_ids, strict=True)))
        log_metric("count", 2)
        return tag

    trainer, rows = stock(reward=reward), [{"prompt": "p", "tag": 3}, {"prompt": "q", "tag": None}]
    matrix = members.call_rewards(trainer, rows, ["c", "d"], [[1], [2]])
    assert matrix.shape == (2, 1) and matrix[0] == 3 and matrix[1].isnan()
    assert members.take_reward_notes(trainer) == ({"seen": [("p", "c", [1]), ("q", "d", [2])]}, {"count": [2]})
    assert members.take_reward_notes(trainer) == ({}, {})


@covers("_metrics _logs")
def test_what_we_hand_over_is_logged_once(stock, tmp_path):
    trainer = stock(log_completions=True)
    table = members.completions_table(trainer)
    for column in (table["prompt"], table["completion"], table["extra"]["note"]):
        column.append("some text")
    for column in (table["advantages"], table["rewards"]["verdict"]):
        column.append(0.5)
    for training, prefix in ((True, ""), (False, "eval_")):
        trainer.model.train(training)
        for value in (1, 3):
            members.log_metrics(trainer, {"mean": value})
            members.log_metrics(trainer, {"last": value}, averaged=False)
        trainer.log({})
        trainer.log({})
        first, second = trainer.state.log_history[-2:]
        assert (first[f"{prefix}mean"], first[f"{prefix}last"], f"{prefix}mean" in second) == (2, 3, False)
    assert (tmp_path / "completions" / "completions_00000.parquet").read_bytes().count(b"some text") >= 3


@covers("_last_world_entropy _save_checkpoint _get_output_dir _initial_global_step")
def test_a_checkpoint_holds_the_entropy_and_a_resume_knows_its_first_step(stock, tmp_path):
    trainer = stock(use_adaptive_entropy=True)
    assert members.last_entropy(trainer) == float("inf")
    trainer.train()
    members.set_last_entropy(trainer, 0.25)
    members.save_checkpoint(trainer)
    assert (members.first_step(trainer), trainer._get_output_dir(trial=None)) == (0, str(tmp_path))
    assert 0.25 in json.loads((tmp_path / "checkpoint-1" / "entropy_ctrl_state.json").read_text()).values()
    resumed = stock(max_steps=2)
    resumed.train(str(tmp_path / "checkpoint-1"))
    assert members.first_step(resumed) == 1


@covers("_is_overflow _get_grad_norm")
def test_a_step_can_be_called_off_when_its_norm_is_taken(stock):
    trainer, seen = stock(optim="adamw_torch", lr_scheduler_type="linear", max_steps=3), Snapshots()
    trainer.add_callback(seen)
    norm = trainer._get_grad_norm

    def deciding(*args, **kwargs):
        members.set_step_skipped(trainer, trainer.state.global_step == 1)
        return norm(*args, **kwargs)

    trainer._get_grad_norm = deciding
    trainer.train()
    assert seen.same(0, 1) and not seen.same(1, 2)


@pytest.mark.parametrize("skipped", [True, False])
def test_under_deepspeed_too(stock, skipped):
    wrapper = DeepSpeedOptimizerWrapper(SimpleNamespace(overflow=not skipped))
    trainer = SimpleNamespace(accelerator=SimpleNamespace(), is_deepspeed_enabled=True, optimizer=wrapper)
    members.set_step_skipped(trainer, skipped)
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
    members.save_without_pushing(trainer)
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
    assert {path.name: used - ours - documented for path, (used, _) in found.items() if path not in inside} == {
        path.name: set() for path in found.keys() - inside
    }
    assert not next(defined for path, (_, defined) in found.items() if path.name == "_trainer.py") & set(dir(stock()))
    assert set().union(*(used | defined for path in inside for used, defined in [found[path]])) - ours == COVERED


def test_at_most_eight_attribute_swaps():
    """`_data/hub.py` has the last, by itself, since it may not import TRL."""
    nodes = [node for path in (ROOT / "clpo_trl").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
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
