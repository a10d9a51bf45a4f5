"""Unlike requests, put to a real vLLM engine in several ways. `test_vllm.py` compares the samples."""

import math

from clpo_trl._sampling.engine import Request, seed_of
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader

LIMIT, GROUP = 8, 3


def tried(engine, tokenizer):
    def sampled(*requests):
        outputs = dict(engine.generate(requests))
        return [outputs[place] for place in range(len(requests))]

    def tokens(*requests):
        return [list(output.token_ids) for output in sampled(*requests)]

    def ways(*requests):
        return {"together": tokens(*requests), "alone": [tokens(request)[0] for request in requests]}

    def fits(ids):
        """It runs to its limit, and its fifth token is a new character."""
        return len(ids) == LIMIT and ids[4] not in ids[:4] and tokenizer.decode(ids[4]).isascii()

    def fitting(text, temperature):
        requests = [Request(tokenizer.encode(f"{n} {text}"), LIMIT, temperature, seed_of(n)) for n in range(12)]
        return next((request, ids) for request, ids in zip(requests, tokens(*requests), strict=True) if fits(ids))

    (free, ids), (greedy, whole) = fitting("One", 1.0), fitting("Another, longer one", 0.0)
    variants = {
        "free": free,
        "shorter": free._replace(max_tokens=3),
        "stop id": free._replace(stop_ids=(ids[4],)),
        "stop string": free._replace(stop_strings=("never written", tokenizer.decode(ids[4]))),
        "cooler": free._replace(temperature=0.3),
        "another seed": free._replace(seed=free.seed + 7),
        "greedy": greedy,
    }
    half = LIMIT // 2
    rest = greedy._replace(prompt_ids=[*greedy.prompt_ids, *whole[:half]], max_tokens=LIMIT - half, seed=0)
    (output,) = sampled(free)
    interruption = Interruption(Reader(tokenizer, []), 3, "</think>!?", LIMIT + 1)
    ((_, forced),) = interruption.generate(engine.generate, [greedy._replace(max_tokens=LIMIT + 1)], batch=1)
    begun = [*whole[:3], *tokenizer.encode("!?")]
    (answer,) = sampled(greedy._replace(prompt_ids=[*greedy.prompt_ids, *begun], max_tokens=LIMIT - 4))
    return {
        "interrupted": [forced.token_ids, begun + list(answer.token_ids)],
        "unreported": [t for t, its in enumerate(forced.log_probs) if math.isnan(its)],
        "no candidates": forced.candidates and [t for t, its in enumerate(forced.candidates) if not len(its)],
        "mixed": {way: dict(zip(variants, found, strict=True)) for way, found in ways(*variants.values()).items()},
        "group": ways(*(free._replace(seed=free.seed + k) for k in range(GROUP))),
        "greedy group": ways(*(greedy._replace(seed=k) for k in range(GROUP))),
        "continued": whole[:half] + tokens(rest)[0],
        "candidates": output.candidates and [list(its) for its in output.candidates],
    }
