"""Rows that share their prompts in a pass: where they do, and that the update stays what it was."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from trl.trainer.utils import add_fused_lm_head

from clpo_trl._training import passes
from clpo_trl._training.tree import sharing_span
from clpo_trl.methods._records import Row, Sample
from tests.families import WRAPPERS, adapted, family
from tests.trainer.test_update import error_against_oracle

PROMPTS = [[3, 4, 5, 6, 7, 8], [3, 4, 9, 9], [7], [3, 4, 5, 6, 7, 8, 9, 9]]


def update(rows, span, ranks=1, rank=0, per_rank=16, multiple=None):
    args = SimpleNamespace(world_size=ranks, process_index=rank, per_device_train_batch_size=per_rank, loss_type="dapo")
    vars(args).update(mask_truncated_completions=False, neftune_noise_alpha=None, pad_to_multiple_of=multiple)
    args.device = torch.device("cpu")
    layout = passes.Layout(pad_token_id=0, limit=9, peers=1, whole=False, as_in_trl=False, span=span)
    return passes.build_update(rows, args, layout)


@pytest.fixture
def rows():
    draw = np.random.default_rng(0)
    completions = [draw.integers(1, 200, draw.integers(1, 5)) for _ in range(13)]
    return [
        Row(Sample(PROMPTS[n % 4], ids, "", False, None, np.stack([ids, ids + 1, ids + 2], 1)), draw.normal())
        for n, ids in enumerate(completions)
    ]


def outcome(model, updates):
    """Each row's log-probabilities and entropies, and a gradient."""
    found, total = {}, 0.0
    for batch in (batch for its in updates for batch in its.passes):
        output = batch.through(model, Accelerator(cpu=True))
        total += (output.log_probs * batch.column([row.advantage for row in batch.rows])).sum()
        for row, mask, *values in zip(batch.rows, batch.mask, output.log_probs, output.entropy, strict=False):
            found[row.advantage] = [its[mask] for its in values]
            assert not any(its[~mask].any() for its in values)
    return found, torch.autograd.grad(total, model.parameters(), materialize_grads=True)


@pytest.mark.parametrize("name", ["Qwen3ForCausalLM", "GPT2LMHeadModel", "MixtralForCausalLM", WRAPPERS[1]])
def test_a_tree_changes_no_log_probability_and_no_gradient(rows, name):
    model, read = family(name, sliding_window=None)[0].eval(), []
    add_fused_lm_head(model, 0.8, outputs=("log_probs", "entropy"))
    expected = outcome(model, [update(rows, 0)])
    model.get_input_embeddings().register_forward_hook(lambda _, ids, out: read.append(ids[0].shape))
    shared = update(rows, 100 * sharing_span(model), multiple=8)
    torch.testing.assert_close(outcome(model, [shared]), expected, atol=1e-4, rtol=1e-4)
    assert shared.read == 8 + sum(row.sample.length for row in rows) and read == [(1, shared.slots)]
    assert shared.slots % 8 == 0


def test_each_rank_takes_its_share_and_one_without_rows_joins_in(rows):
    model = family("Qwen3ForCausalLM")[0]
    add_fused_lm_head(model, outputs=("log_probs", "entropy"))
    rows = [Row(Sample([5] * 30, row.sample.token_ids, "", False), row.advantage) for row in rows]
    shares = [update(rows, 10**4, ranks=2, rank=rank, per_rank=6) for rank in range(2)]
    assert [[len(batch.rows) for batch in its.passes] for its in shares] == [[6, 1], [6, 0]]
    assert shares[0].passes[0].tree
    torch.testing.assert_close(outcome(model, shares), outcome(model, [update(rows, 0)]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("prompt", "completion", "shares"), [(91, 2000, False), (2000, 91, True)])
@pytest.mark.parametrize("per_rank", [1, 4])
def test_at_qwen3_8bs_size_rows_share_only_prompts_that_are_most_of_the_work(prompt, completion, shares, per_rank):
    rows = [Row(Sample([n // 4] * prompt, [1] * (completion + n), "", False), 1.0) for n in range(8)]
    trees = [bool(batch.tree) for batch in update(rows, 4 * 4096, per_rank=per_rank).passes]
    assert set(trees) == {shares and per_rank > 1}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MistralForCausalLM", {"sliding_window": 4}),
        ("Qwen3_5ForCausalLM", {"layer_types": ["linear_attention", "full_attention"]}),
        ("Qwen3ForCausalLM", {"attn_implementation": "eager"}),
        ("FalconForCausalLM", {"alibi": True, "head_dim": None}),
        ("RobertaForCausalLM", {"is_decoder": True}),
    ],
)
def test_no_tree_where_the_policy_or_the_reference_would_read_it_otherwise(name, options):
    plain, other = family("Qwen3ForCausalLM")[0], family(name, **options)[0]
    assert sharing_span(plain, None) and not sharing_span(other, None) and not sharing_span(plain, other)


def test_an_adapter_may_share_unless_tokens_activate_it():
    assert sharing_span(adapted(family("Qwen3ForCausalLM")[0]))
    assert not sharing_span(adapted(family("Qwen3ForCausalLM")[0], alora_invocation_tokens=[5], task_type="CAUSAL_LM"))


@pytest.mark.parametrize(
    "options", [{}, {"updates": 2, "gradient_accumulation_steps": 4, "activation_checkpointing": True}]
)
def test_the_update_is_still_equation_2(tiny_model, tmp_path, monkeypatch, options):
    made, of = [], passes.Tree.of
    monkeypatch.setattr(passes.Tree, "of", lambda *args: made.append(args) or of(*args))
    monkeypatch.setattr("clpo_trl._training.updates.sharing_span", lambda *models: 100 * sharing_span(*models))
    assert error_against_oracle(tiny_model, tmp_path, **options)[0] < 1e-5 and len(made) > 4
