"""Eq. 2 written out row by row, in float64, with nothing from TRL or from the trainer."""

import copy
import statistics

import torch

from tests.scripted import G, completion_ids, weights


def expected_groups(script, hard_scale=0.3):
    """(question, KL scale) for each group that Algorithm 1 trains on."""
    groups = []
    for question, rewrite in script.items():
        accuracy = question.split("/")[1].count("R") / G
        for candidate in (question, rewrite if accuracy <= 0.7 else None):
            if candidate and 0 < candidate.split("/")[1].count("R") < G:
                groups.append((candidate, hard_scale if accuracy <= 0.3 else 1.0))
    return groups


def sources(question, carried=None):
    """(question, k) of each completion in a group. `carried` maps originals to the rewrites that give them one."""
    own = [(question, k) for k in range(G)]
    rewrite = (carried or {}).get(question)
    return [*own[:-1], (rewrite, rewrite.split("/")[1].index("R"))] if rewrite else own


def rewards_of(question, carried=None):
    return [1.0 if source.split("/")[1][k] == "R" else -1.0 for source, k in sources(question, carried)]


def train_by_hand(
    policy,
    reference,
    tokenizer,
    updates,
    *,
    beta=0.5,
    rate=0.1,
    epsilon=0.2,
    per_sequence=False,
    carried=None,
    deviation=None,
    sampler_error=lambda completion: 0.0,
):
    """The weights after these updates of one rollout, and how many tokens were clipped on the way.

    A `deviation` scales all advantages, in place of each group's own. `sampler_error` is added to the old policy's.
    """
    policy, reference = copy.deepcopy(policy).double(), copy.deepcopy(reference).double()
    sampler = copy.deepcopy(policy)
    clipped = 0
    for groups in updates:
        objectives = []
        for question, scale in groups:
            messages = [{"role": "user", "content": f"Q: {question} !"}]
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            samples, rewards = sources(question, carried), rewards_of(question, carried)
            for (source, k), reward in zip(samples, rewards, strict=True):
                advantage = (reward - statistics.mean(rewards)) / ((deviation or statistics.stdev(rewards)) + 1e-4)
                completion = completion_ids(tokenizer, source, k)
                now = log_probs(policy, prompt, completion)
                with torch.no_grad():
                    old, anchor = log_probs(sampler, prompt, completion), log_probs(reference, prompt, completion)
                ratio = (now - old - sampler_error(completion)).exp()
                surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
                clipped += int((surrogate != ratio * advantage).sum())
                objectives.append(surrogate - scale * beta * ((anchor - now).exp() - (anchor - now) - 1))
        terms = torch.stack([row.mean() for row in objectives]) if per_sequence else torch.cat(objectives)
        trained = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        with torch.no_grad():
            for parameter, gradient in zip(trained, _gradient(terms, trained), strict=True):
                parameter += rate * gradient
    return weights(policy), clipped


@torch.enable_grad()
def _gradient(terms, parameters):
    return torch.autograd.grad(terms.mean(), parameters)


def log_probs(model, prompt, completion):
    logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(completion)), completion]
