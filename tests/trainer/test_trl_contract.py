"""Each private member of TRL, transformers and accelerate that we use, and what we assume of it."""

import ast
import inspect
import re

import pytest
import transformers.trainer
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils.deepspeed import DeepSpeedOptimizerWrapper
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration

from tests.rig import ROOT
from tests.scripted import MIXED, dataset, settings, verdict

METHODS = {
    # TRL
    "_generate_and_score_completions": "inputs",
    "_generate_single_turn": "prompt_ids images multimodal_fields num_generations",
    "_tokenize_prompts": "prompts",
    "_calculate_rewards": "inputs prompts completions completion_ids_list",
    "_get_per_token_logps_and_entropies": "model input_ids attention_mask logits_to_keep batch_size",
    "_prepare_inputs": "generation_batch",
    "_get_train_sampler": "dataset",
    "_save_checkpoint": "model trial",
    # transformers
    "_clip_grad_norm": "model",
    "_get_grad_norm": "model grad_norm",
    "_run_epoch": "model epoch",
    "_maybe_log_save_evaluate": "tr_loss",
    "_evaluate": "trial",
    "_save": "output_dir state_dict",
    "_get_output_dir": "trial",
    "_push_from_checkpoint": "checkpoint_folder",
    "_finish_current_push": "",
}
ATTRIBUTES = ["_metrics", "_logs", "_tokenizer", "_name", "_tag_names", "_paper"]
SOURCE = [
    (GRPOTrainer._compute_loss, "if self.beta != 0.0:"),
    (GRPOTrainer._compute_loss, "self.beta * per_token_kl"),
    (GRPOTrainer._compute_loss, 'completion_mask * inputs["tool_mask"]'),
    (
        GRPOTrainer._compute_loss,
        "normalizer * self.current_gradient_accumulation_steps / self.args.steps_per_generation",
    ),
    (GRPOTrainer._generate_single_turn, "self.state.global_step != self._last_loaded_step"),
    (VLLMGeneration.generate, "self.enable_sleep_mode and self._llm_weights_sleeping"),
    (VLLMGeneration.generate, "all_prompts[::num_generations]"),
    (VLLMGeneration.generate, "generation_kwargs.update(self.generation_kwargs)"),
    (VLLMGeneration.sync_weights, 'self.llm.wake_up(tags=["weights"])'),
    (transformers.Trainer._inner_training_loop, "self._initial_global_step = self.state.global_step"),
    (transformers.Trainer._run_epoch, "if not self.accelerator.optimizer_step_was_skipped"),
    (transformers.Trainer.push_to_hub, "hf_api().upload_folder("),
    (transformers.Trainer._push_from_checkpoint, "hf_api().upload_folder("),
    (transformers.integrations.deepspeed.is_deepspeed_zero3_enabled, "_hf_deepspeed_config_weak_ref is not None"),
    (AcceleratedOptimizer.step_was_skipped.fget, "self._is_overflow"),
    (DeepSpeedOptimizerWrapper.step_was_skipped.fget, "self.optimizer.overflow"),
    (GRPOConfig, "_VALID_DICT_FIELDS"),
]


@pytest.mark.parametrize(("name", "parameters"), METHODS.items())
def test_methods(name, parameters):
    expected = ["self", *parameters.split()]
    assert list(inspect.signature(getattr(GRPOTrainer, name)).parameters)[: len(expected)] == expected


def test_attributes(tiny_model, tmp_path):
    trainer = GRPOTrainer(tiny_model, verdict, GRPOConfig(**settings(tmp_path)), dataset(MIXED))
    assert [name for name in ATTRIBUTES if not hasattr(trainer, name)] == []


@pytest.mark.parametrize(("owner", "text"), SOURCE, ids=[text for _, text in SOURCE])
def test_behaviour(owner, text):
    assert text in inspect.getsource(owner)


def test_this_file_names_every_private_member_that_we_use():
    upstream = "".join(
        inspect.getsource(kind) for kind in (*GRPOTrainer.__mro__[:-1], VLLMGeneration, AcceleratedOptimizer)
    )
    theirs = set(re.findall(r"(?:self\.|def )(_[a-z]\w+)", upstream))
    files = [ROOT / "clpo_trl" / "_trainer.py", *ROOT.glob("clpo_trl/_engine/*.py"), *ROOT.glob("clpo_trl/_cli/*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    named = {*METHODS, *ATTRIBUTES, *re.findall(r"\b_\w+", " ".join(text for _, text in SOURCE))}
    assert "_generate_and_score_completions" in used
    assert (used & theirs) - named == set()
