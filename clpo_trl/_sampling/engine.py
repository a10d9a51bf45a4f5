"""The one interface through which training, validation, the probe and evaluation sample."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
MOST_IN_A_GROUP = 2**16


class Request(NamedTuple):
    """For one sample. To continue a sample, put its tokens after its prompt's in a new request."""

    prompt_ids: Sequence[int]
    max_tokens: int
    temperature: float
    seed: int
    stop_ids: Sequence[int] = ()
    stop_strings: Sequence[str] = ()
    is_solution: bool = True
    """Anything else is written without the engine's grammar, and is not interrupted."""


class Output(NamedTuple):
    token_ids: list[int]
    """Up to the stop, and with it."""
    log_probs: Sequence[float | None] | None = None
    candidates: Sequence[Sequence[int]] | None = None
    """Those that top-k or top-p left for each token. Only vLLM gives these two, and only if it is asked to."""
    inserted: range = range(0)
    """The places of the tokens that an interruption has put in."""


Numbered = tuple[int, Output]


class Engine(Protocol):
    def generate(self, requests: Sequence[Request]) -> Iterator[Numbered]:
        """Each request's place and its output, as they end. An output does not depend on the other requests."""


def model_max_length(model_config: Any) -> float:
    """Of a prompt and its completion together."""
    return getattr(model_config.get_text_config(), "max_position_embeddings", None) or math.inf


def shares_of(items: Sequence[T], engines: int) -> list[Sequence[T]]:
    """In turn, since a group's samples follow each other and are about equally long."""
    return [items[first::engines] for first in range(engines)]


def seed_of(*key: object) -> int:
    """The first of a group's seeds, which follow each other."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:5]) * MOST_IN_A_GROUP


def has_stop_string(tokenizer: Any, token_ids: Sequence[int], stop_strings: Sequence[str]) -> bool:
    """Among the last tokens, which is enough for a sample that was watched token by token."""
    if not stop_strings:
        return False
    ending = tokenizer.decode(token_ids[-1 - max(len(stop.encode()) for stop in stop_strings) :])
    return any(stop in ending for stop in stop_strings)
