"""Take a question's options and code out before it is rewritten, and put them back. The grader depends on them."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase, digits
from textwrap import dedent

from clpo_trl._grading.choices import option_lists, right_option
from clpo_trl.methods._rewriting.words import asks

MARK = re.compile(r"<code (\d{1,3})>")
_FENCED = r"(?s:```.*?```|\[asy\].*?\[/asy\]|\\begin\{asy\}.*?\\end\{asy\})|^[ \t]*>>> .*(?:\n[ \t]*\S.*)*"
_STATEMENT = r"^(?=[ \t]*(?:(?:def|class|import|from|assert|for|while|if|with) |@?[A-Za-z_][\w.]*(?:\(| ?= ?)))"
_CODE_START = re.compile(rf"({_FENCED})|{_STATEMENT}", re.MULTILINE)
_BULLETS = re.compile(r"(?:\n[ \t]*[-*•] .*){2,}\Z")


@dataclass(frozen=True)
class Parts:
    wording: str
    """What a rewriter may change. It has a mark, such as `<code 1>`, for each piece of code inside it."""
    code: tuple[str, ...]
    opening: int
    """How many pieces of code come before all wording."""
    ending: str
    """The options, and all that follows them."""
    options: dict[str, str]
    """By letter. Options that have no labels are their own keys."""
    gold: str | None

    def around(self, rewrite: str) -> str | None:
        """The rewrite with these parts, in place of any version of them. None if it has options or code of its own."""
        pieces = {_mark(number): piece for number, piece in enumerate(self.code, start=1)}
        for mark, piece in pieces.items():
            rewrite = rewrite.replace(piece, mark, 1)
        rewrite, ending, _ = _without_options(rewrite, self.gold)
        missing = [mark for mark in pieces if mark not in rewrite]
        theirs = list(_code_spans(rewrite)) if self.code or not any(_code_spans(self.wording)) else []
        if len(theirs) > len(missing) or (ending and not self.ending):
            return None
        for (start, end), mark in reversed(list(zip(theirs, missing, strict=False))):
            rewrite = rewrite[:start] + mark + rewrite[end:]
        unplaced, leading = missing[len(theirs) :], list(pieces)[: self.opening]
        first = [mark for mark in unplaced if mark in leading]
        last = [mark for mark in unplaced if mark not in leading]
        return _filled("\n\n".join([*first, rewrite.strip(), *last]), pieces) + self.ending


def parts_of(question: str, gold: str | None) -> Parts:
    """A question that is all code, such as a function with its docstring, is all wording too."""
    stem, ending, options = _without_options(question, gold)
    spans = [] if MARK.search(stem) else list(_code_spans(stem))
    wording = stem
    for number, (start, end) in reversed(list(enumerate(spans, start=1))):
        wording = wording[:start] + _mark(number) + wording[end:]
    if not MARK.sub("", wording).strip():
        return Parts(stem, (), 0, ending, options, gold)
    rest = re.sub(rf"\A(?:\s*{MARK.pattern})*", "", wording)
    opening = len(MARK.findall(wording.removesuffix(rest)))
    if spans:  # a small model loses marks, so it is shown none that it does not need
        wording = re.sub(rf"(?:{MARK.pattern}\s*)+\Z", "", rest)
    return Parts(wording.strip(), tuple(stem[start:end] for start, end in spans), opening, ending, options, gold)


def _mark(number: int) -> str:
    return f"<code {number}>"


def _filled(text: str, pieces: dict[str, str]) -> str:
    """Each piece goes in once, on lines of its own if it has several. Only a blank line ends a doctest."""

    def fill(match: re.Match[str]) -> str:
        before, piece, after = match["before"], pieces.pop(match["mark"], ""), match["after"]
        if "\n" in piece:
            before = before if "\n" in before or match.start() == 0 else "\n\n"
            after = "\n\n" * (match.end() < len(text))
        return before + piece + after

    return re.sub(rf"(?P<before>\s{{0,2}})(?P<mark>{MARK.pattern})(?P<after>\s*)", fill, text) if pieces else text


def _without_options(text: str, gold: str | None) -> tuple[str, str, dict[str, str]]:
    """The text before the options, the rest, and the options. Any list but one in capitals may also give conditions."""
    text = text.rstrip()
    for keys in (ascii_uppercase, ascii_lowercase, digits[1:]):
        for stem, options in option_lists(text, keys):
            if _is_inside_code(text, len(stem)):
                continue
            follows_question = asks(stem) or not asks(text[len(stem) :].replace(r"\qquad", ""))
            is_named = right_option(options, gold) is not None
            if (is_named and (follows_question or keys.isalpha())) or (follows_question and keys.isupper()):
                return stem, text[len(stem) :], options
    if gold and (bullets := _BULLETS.search(text)) and (stem := text[: bullets.start()].rstrip()):
        items = [line.strip()[2:].strip() for line in bullets[0].splitlines()[1:]]
        if gold in items:
            return stem, text[len(stem) :], dict(zip(items, items, strict=True))
    return text, "", {}


def _is_inside_code(text: str, position: int) -> bool:
    return any(start <= position < end for start, end in _code_spans(text))


def _code_spans(text: str) -> Iterator[tuple[int, int]]:
    """Fenced blocks, diagrams, doctests, and runs of lines that are Python."""
    position = 0
    while position < len(text) and (found := _CODE_START.search(text, position)):
        end = found.end() if found[1] else found.start() + len(_python_at_start(text[found.start() :]))
        if end > found.start():
            yield found.start(), end
        position = max(end, found.start() + 1)


def _python_at_start(text: str) -> str:
    """The most lines that parse, unless they could as well be mathematics, as `x = 3` and `f(2)` could."""
    lines = text.split("\n")
    if lines[0][:1].isspace():  # an indented block
        lines = list(takewhile(lambda line: not line[:1].strip(), lines))
    while lines:
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(dedent("\n".join(lines))).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            del lines[min(getattr(error, "lineno", None) or 1, len(lines)) - 1 :]
            continue
        while statements and _is_a_phrase(statements[-1]):
            statements.pop()
        code = "\n".join(lines[: statements[-1].end_lineno]) if statements else ""
        plain = all(isinstance(statement, ast.Assign | ast.Expr | ast.AnnAssign) for statement in statements)
        return "" if plain and "print(" not in code else code
    return ""


def _is_a_phrase(statement: ast.stmt) -> bool:
    """Such as `Output` or `Hint: none`, which parse by chance."""
    return isinstance(statement, ast.Expr | ast.AnnAssign) and not isinstance(statement.value, ast.Call)
