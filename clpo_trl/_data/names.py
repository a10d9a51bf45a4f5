"""The names of columns: how they are matched and shown, and what their words say of a column."""

import re
import shlex
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from clpo_trl._text import excerpt, printable

ColumnPath = tuple[str, ...]  # the row's own spelling of a column, then the keys inside it

# Of each kind, the first that a row has filled is taken.
CHATS = ("messages", "conversations", "conversation", "context_messages", "chat", "dialog", "dialogue")
PROBLEMS = ("problem", "question", "prompt", "input", "query", "instruction", *CHATS)
GOLDS = (
    *("reward_model.ground_truth", "ground_truth", "final_answer", "expected_answer", "answer", "gold", "target"),
    *("answerkey", "answer_key", "correct_answer", "gt_answer", "answer_index", "answer_idx", "solution"),
)
DOUBTFUL_GOLDS = ("correct", "label", "output", "response")  # as often a verdict, a topic or some model's reply

_WORKED = """solution rationale explanation justification reasoning cot chain thought thinking trace trajectory step
    proof analysis work working derivation generation generated completion response output prediction predicted pred"""
_BOOKKEEPING = """id uid uuid idx index url source src origin dataset contest competition exam book license author
    citation split difficulty level score date created lang language"""
_ABOUT = """type format topic tag subject domain field subfield category keyword skill title name model rate theorem
    equation formula program original"""
_ANSWER = "answer ans gold golden truth groundtruth gt correct"
_SPELLING = "text string str latex value number numeric letter label index idx key option choice list final v"
_NO_ANSWER = "is has n num source wrong incorrect seed student model"
_MAYBE_ANSWER = "correct solution output response label target result expected reference final value"


class Role(NamedTuple):
    part: str  # of the problem: unlikely or perhaps, for its cells to decide. Empty for no.
    gold: str  # yes or perhaps. Empty for no.


@lru_cache(maxsize=1024)
def role_of(path: ColumnPath) -> Role:
    def says(words: list[str], kind: str) -> bool:
        return any(word.removesuffix("s") in kind.split() or word in kind.split() for word in words)

    own, heads = name_words(path[-1]), [word for name in path for word in name_words(name)[-1:]]
    words = name_words(" ".join(path)) + name_words(" ".join(path).lower())
    is_kept = says(words, _BOOKKEEPING) and not says(own[-1:], "text code passage document context table")
    is_answer = says([word for word in own if word not in _SPELLING.split()][-1:], _ANSWER) and own != ["correct"]
    part = "unlikely" if is_answer or says(heads, _ABOUT) or says(own, "answer") else "perhaps"
    gold = "yes" if is_answer and not says(own, f"{_ABOUT} {_WORKED}") else "perhaps" * says(own[-1:], _MAYBE_ANSWER)
    return Role("" if is_kept or says(words, _WORKED) else part, "" if says(own, _NO_ANSWER) else gold)


def is_sure_gold(path: ColumnPath) -> bool:
    return bool(path) and (role_of(path).gold == "yes" or fold_name(path[-1]) in GOLDS)


def looks_like_header(cells: Iterable[str]) -> bool:
    names = {fold_name(cell) for cell in cells}
    return not names.isdisjoint(PROBLEMS) and not names.isdisjoint(("reward_model", *GOLDS, *DOUBTFUL_GOLDS))


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(maxsize=1024)
def fold_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().casefold())


def path_of(names: Collection[str], wanted: str) -> ColumnPath:
    """Empty if there is no such column. A flattened export has the dots in the column's own name."""
    for column, *keys in ([wanted], wanted.split(".")):
        if found := [column] if column in names else [name for name in names if fold_name(name) == fold_name(column)]:
            return (found[0], *keys)
    return ()


def listed(paths: list[ColumnPath]) -> str:
    return ", ".join(excerpt(".".join(path)) for path in paths[:40]) or "none"


def flag(part: str, paths: list[ColumnPath]) -> str:
    return f"--{part}_column {shlex.quote(printable(','.join('.'.join(path) for path in paths))[:500])}"
