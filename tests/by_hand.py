"""Each method on one scripted rollout, and its equation written out in float64, with nothing from the trainer.

A question's pattern says how its samples fare, as in `tests/scripted.py`. `REFINED` says how the refinement of each
sample does: right, wrong, a right copy of the Gold, or right with a Mention of the critique.
"""

import copy
import re
import statistics
from typing import NamedTuple

import torch
from accelerate.utils import gather_object

from clpo_trl import CLPOConfig
from clpo_trl._commands.recipes import read_recipe
from tests.rig.chat_server import chat_server, completion
from tests.scripted import G, ScriptedTrainer, completion_text, dataset, settings, verdict, weights

REFINED = {
    "a/RWWW": "-RWM",
    "b/WWWW": "WGRR",
    "c/RRWW": "--GR",
    "d/RRRR": "----",
    "e/WWWW": "MWGW",
    "f/WNWW": "G-MG",
}
TRACES = dict(zip(REFINED, ["Right so", "Right, at length", "Wrong", "Right", None, None], strict=True))
# How the further samples of each hard or medium question fare.
AGAIN = {"a/RWWW": "a/RRRW", "b/WWWW": "b/WWRW", "c/RRWW": "c/WWWW", "e/WWWW": "e2/WWWW", "f/WNWW": "f/RRRR"}
# Both attempts at each question's rewrite.
REWRITES = {
    "a/RWWW": ["ra/RRRW"],
    "b/WWWW": ["rb/RRRR is 77", "rb/WRWW"],
    "c/RRWW": ["rc/RWWW"],
    "e/WWWW": ["", "e/WWWW"],
    "f/WNWW": ["rf/WWWW"],
}
LIMIT, RATE, WRITING_TEMPERATURE = 48, 0.3, 0.7
_OF_THE_METHOD = "method critic restructure filter_groups beta hard_kl_scale scale_rewards loss_type entropy_coef"
_UNSOLVED = {"restructure": "hard", "hard_threshold": 0.0}
_WRITING = {"simplify_template": "Write {question}", "diversify_template": "Write {question}", "rewrite_attempts": 2}
RECIPES = ("raft", "refinement-ft", "critique-ft", "citl-ft", "luffy", "critique-grpo-simple", "critique-grpo-cot")
CASES = {
    name: {key: value for key, value in read_recipe(f"demo/{name}").items() if key in _OF_THE_METHOD.split()}
    for name in RECIPES
}
CASES |= {
    "luffy by the teacher": CASES["luffy"] | {"trace_source": "teacher"},
    "critique-grpo by the teacher": CASES["critique-grpo-cot"] | {"critic": "teacher"},
    "rewrite-first": _WRITING | {"method": "rewrite_first", "rewrite_attempts": 1, "beta": 0.0, "hard_kl_scale": 1.0},
    "raft with replay": CASES["raft"] | {"replay": True, "num_iterations": 1},
    "resample": {"resample": True, "beta": 0.0, "hard_kl_scale": 1.0},
    "right only": _UNSOLVED | _WRITING | {"right_only": True, "carry_back": True, "beta": 0.0, "hard_kl_scale": 1.0},
    "train the rewriter": _WRITING | {"train_rewriter": True, "beta": 0.0, "hard_kl_scale": 1.0},
}


def refinement_text(question, k):
    endings = {"G": "R 77", "M": "R 70+7=77, says the critique"}
    letter = REFINED[question][k]
    return endings.get(letter, f"{letter} 70+7=77 {completion_text(question, k)[1:]}")


def _question_and_place(request):
    question, attempt = re.search(r"\w+/[RWCN]+", request)[0], re.search("<attempt>(.*?)</attempt>", request)
    return question, attempt and [completion_text(question, k).strip() for k in range(G)].index(attempt[1])


def teacher(request):
    if "/" not in request:
        return completion("Hello")
    question, k = _question_and_place(request)
    if k is None:
        return completion(TRACES[question] or "")
    return completion(
        f"<think>Hm.</think>Step {k} of {question[0]} is bad.", "length" if question[0] == "f" else "stop"
    )


class Scripted(ScriptedTrainer):
    requests = ()

    def completions(self, prompt_ids, places):
        texts = []
        for place, request in zip(places, map(self._tokenizer.decode, prompt_ids), strict=True):
            question, k = _question_and_place(request)
            if "Write " in request and k is None:
                texts.append(REWRITES[question][sum(request in earlier for earlier in self.requests)])
            elif k is None:
                again = any(request in earlier for earlier in self.requests)
                texts.append(completion_text(AGAIN.get(question, question) if again else question, place))
            else:
                texts.append(refinement_text(question, k) if "<critique>" in request else f"Step {k} is bad.")
        mine = list(map(self._tokenizer.decode, prompt_ids))
        self.requests = [*self.requests, gather_object(mine)]
        return [[*self._tokenizer.encode(text), self._tokenizer.eos_token_id] for text in texts], None, None


def train(case, model, folder, processes=1, kind=Scripted, **changes):
    """Two updates on the same rows, so that the second has ratios other than 1. Returns the teacher's requests too."""
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": G * len(REFINED) // processes}
    sizes |= {"max_completion_length": LIMIT, "num_iterations": 2}
    sizes |= {"critique_max_completion_length": LIMIT} if re.search("refinement|citl|critique", case) else {}
    sizes["learning_rate"] = RATE
    problems = dataset(REFINED).add_column("trace", list(TRACES.values()))
    with chat_server(teacher) as (address, requests):
        options = settings(folder, len(REFINED), max_steps=2, **sizes, **address) | CASES[case] | changes
        trainer = kind(model, verdict, CLPOConfig(**options), problems)
        trainer.train()
    return trainer, [request["messages"] for request in requests[1:]]


class Line(NamedTuple):
    prompt: str
    text: str
    gain: str
    advantage: float = 1.0


def _chat(content, thinking=True):
    return f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n" + "<think>\n\n</think>\n\n" * (
        not thinking
    )


def _samples(question, count=G):
    return [completion_text(question, k) for k in range(count)]


def _refinements(question, letters):
    return [refinement_text(question, k) for k, letter in enumerate(REFINED[question]) if letter in letters]


def _imitate(question, texts):
    return [Line(_chat(f"Q: {question} !"), text, "log") for text in texts if text[0] == "R"]


def _reinforce(question, own, guests=(), gain="ratio", divide=False):
    texts = [*own, *guests]
    rewards = [{"R": 1.0, "N": None}.get(text[0], -1.0) for text in texts]
    known = [reward for reward in rewards if reward is not None]
    scale = statistics.stdev(known) + 1e-4 if divide else 1
    advantages = [0 if reward is None else (reward - statistics.mean(known)) / scale for reward in rewards]
    gains = [gain] * len(own) + ["shaped"] * len(guests)
    return [Line(_chat(f"Q: {question} !"), *line) for line in zip(texts, gains, advantages, strict=True)]


def _critique_grpo(question):
    own, guests = _samples(question), (_refinements(question, "R") or _refinements(question, "W"))[:1]
    return _reinforce(question, own) if "R" in question or not guests else _reinforce(question, own[:-1], guests)


def _critique_ft(question):
    request = (
        "Problem: {}\n\n<attempt>{}</attempt>\n\nCheck this attempt step by step, and point out any error. End by "
        f"saying whether it is right or wrong. Reply in under {LIMIT} tokens."
    )
    return [
        Line(_chat(request.format(question, text.strip()), False), f"Step {k} of {question[0]} is bad.", "log")
        for k, text in enumerate(_samples(question))
        if question[0] != "f"
    ]


def _clipped(question, again=None):
    texts = _samples(question) + (_samples(again) if again else [])
    is_mixed = {"R", "W"} <= {text[0] for text in texts}
    return _reinforce(question, texts, gain="clipped", divide=True) if is_mixed else []


def _rewriter_lines():
    credits = {
        "hard": [("a/RWWW", 0, 0.5), ("b/WWWW", 0, -1), ("b/WWWW", 1, 0.25), ("e/WWWW", 0, -1), ("e/WWWW", 1, -1)],
        "medium": [("c/RRWW", 0, -0.25)],
    }
    credits["hard"].append(("f/WNWW", 0, 0))
    mean = statistics.mean(credit for _, _, credit in credits["hard"])
    # The one medium problem is its own mean, and so has nothing to teach.
    return [
        Line(_chat(f"Write {q}", False), REWRITES[q][n], "clipped", credit - mean) for q, n, credit in credits["hard"]
    ]


_LINES = {
    "raft": lambda q: _imitate(q, _samples(q)),
    "refinement-ft": lambda q: _imitate(q, _refinements(q, "R")),
    "citl-ft": lambda q: _imitate(q, _samples(q) + _refinements(q, "R")),
    "critique-ft": _critique_ft,
    "luffy": lambda q: _reinforce(q, _samples(q, G - 1), list(filter(None, [TRACES[q]]))),
    "critique-grpo": _critique_grpo,
    # The first half is rewritten, and b's rewrite leaks.
    "rewrite-first": lambda q: _imitate(q, _samples(REWRITES[q][0] if q[0] in "ac" else q)),
    "resample": lambda q: _clipped(q, again=AGAIN.get(q)),
    "right only": lambda q: (
        _imitate(q, _samples(q))
        + (_imitate(q, _samples("rb/WRWW")) + _imitate("rb/WRWW", _samples("rb/WRWW")) if q == "b/WWWW" else [])
    ),
    "train the rewriter": lambda q: _clipped(q) + (_clipped(REWRITES[q][-1]) if q[0] in "abc" else []),
}


def expected_weights(case, policy, tokenizer):
    """And how many tokens had a ratio that a clip would have cut."""
    lines = [line for q in REFINED for line in next(its for name, its in _LINES.items() if case.startswith(name))(q)]
    policy, outside = copy.deepcopy(policy).double(), 0
    sampler = copy.deepcopy(policy)

    def scored(model, line, temperature):
        prompt, text = tokenizer.encode(line.prompt), [*tokenizer.encode(line.text), tokenizer.eos_token_id]
        logs = (model(torch.tensor([prompt + text])).logits[0, len(prompt) - 1 : -1] / temperature).log_softmax(-1)
        return logs[range(len(text)), text], -(logs.exp() * logs).sum(-1)

    def gain(line, temperature=1.0):
        nonlocal outside
        now, advantage = scored(policy, line, temperature)[0], line.advantage
        ratio = (now - scored(sampler, line, temperature)[0].detach()).exp()
        clipped = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        outside += int((clipped != ratio * advantage).sum())
        shaped = advantage * now.exp() / (now.exp() + 0.1)
        return {"log": now, "ratio": ratio * advantage, "clipped": clipped, "shaped": shaped}[line.gain]

    for update in range(2):
        if update and case.endswith("replay"):  # a second rollout, and the first right sample of each earlier group
            again = [line for q in REFINED for line in _imitate(q, _samples(AGAIN.get(q, q)))]
            lines = again + [line for q in REFINED for line in _imitate(q, _samples(q))[:1]]
        tokens = torch.cat(list(map(gain, lines)))
        objective = tokens.mean()
        if case.startswith(("luffy", "critique-grpo")):
            entropy = torch.stack([scored(policy, line, 1.0)[1].mean() for line in lines]).mean()
            objective = tokens.sum() / (len(lines) * LIMIT) + 0.001 * entropy
        if case == "train the rewriter":
            objective = objective + torch.cat([gain(line, WRITING_TEMPERATURE) for line in _rewriter_lines()]).mean()
        trained = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        for parameter, gradient in zip(trained, torch.autograd.grad(objective, trained), strict=True):
            parameter.data += RATE * gradient
    return weights(policy), outside
