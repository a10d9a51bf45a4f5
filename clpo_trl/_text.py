"""Mend a text, read its thousands, and tell when two texts are the same problem.

The loader, the verifier, the rewrite checks and evaluation share these, so that they cannot disagree.
"""

import hashlib
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from functools import cache

# One round of escaping too few turns `\frac` into a form feed and `rac`.
_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}

# What is left of these is no word, or follows a character that text never holds.
_ALWAYS = """
    aleph alpha angle approx arccos arcsin arctan arg ast
    backslash bar because begin beta bf big bigcap bigcup bigg bigl bigr binom bmod boldsymbol bot boxed bullet
    fbox flat footnote forall frac frown
    nabla newline noindent nonumber notin
    rangle rbrace rceil rfloor right rightarrow rvert
    tanh tbinom text textbf textit textrm textstyle tfrac therefore theta tilde times triangle
    varepsilon varnothing varphi vartheta vdots vec vee vert vspace
"""
# A tab before "an", or a line that starts with "eq", is ordinary outside a formula. `\nu` and `\ne` are not here:
# formulas do have lines that start with u or e.
_IN_FORMULAS = "neq ngeq nleq nmid rho rm tan tau to top"

_COMMANDS = frozenset(_ALWAYS.split())
_FORMULA_COMMANDS = frozenset(_IN_FORMULAS.split())
_EATEN = re.compile(r"([\a\x08\f\n\r\t\v])([a-z]+)(?![A-Za-z])")
_FORMULA = re.compile(r"(?<![\\$])\$[^$]+\$(?![\d$])|\$\$[^$]+\$\$|\\\([^$]{1,500}?\\\)|\\\[[^$]{1,500}?\\\]")
_CONTROLS = re.compile(r"(?:\x1b\[[\d;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\ufeff])+")

_SEPARATOR = r"\{,\}|,\\!|\\,|,"
# Not after a decimal point. A full stop that follows a letter is none.
_GROUPED = re.compile(rf"(?<!\d)(?<!(?<![^\W\d])\.)[1-9]\d{{0,2}}+(?:(?:{_SEPARATOR})\d{{3}})+(?!\d)")
_FRACTION = re.compile(r"\\[dtc]?frac" + r"\s*(?:\{\s*([\d.]+)\s*\}|(\d))" * 2)

# Space carries meaning between numbers ("1 2", "1. 5", "1, 000") and between words ("a round", "now here").
# Elsewhere, as in "$A B + 1$", it is typesetting.
_MEANINGFUL_SPACE = re.compile(
    r"(?<=\d) (?=\.?\d)|(?<=\d\.) (?=\d)|(?<=\d,) (?=\d{3}(?!\d))|(?<=[a-z]) (?=[a-z]{3})|(?<=[a-z]{3}) (?=[a-z])"
)
# A fence, or a line that opens an indented block.
_CODE = re.compile(r"```|:\n(?:\t| {2})")
_COMMAND_AND_SPACE = re.compile(r"(\\[A-Za-z]+) ")
_DRESSING = re.compile(
    r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|q?quad|text(?:bf|it|rm|normal)?|math(?:rm|bf|it|bb|cal)"
    r"|mbox|emph|operatorname|[lc]?dots[bcm]?|(?:begin|end)\{[a-z]+\*?\})(?![a-zA-Z])|\\[\\\[\]()!,;:]"
)
_SPELLINGS = re.compile(r"\\[dt](?=frac|binom)|(?<=\\[lgn]e)q(?:slant)?(?![a-z])")
# Operators and decimal points stay: x + 1 and x - 1 are different problems.
_KEPT = re.compile(r"[^\W_]+|[-+=<>^/*!|()\[\]]|(?<=\d)\.(?=\d)")


def repair_latex(text: str, *, is_formula: bool = False) -> str:
    """Put back the backslash and letter of each LaTeX command that an escape ate, where nothing else can be meant."""
    if not _EATEN.search(text):
        return text

    @cache
    def bounds() -> list[int]:
        return [bound for formula in _FORMULA.finditer(text) for bound in formula.span()]

    def restore(match: re.Match[str]) -> str:
        command = _ESCAPES[match[1]] + match[2]
        if command in _COMMANDS or (
            command in _FORMULA_COMMANDS and (is_formula or bisect(bounds(), match.start()) % 2)
        ):
            return "\\" + command
        return match[0]

    return _EATEN.sub(restore, text)


def tidy(text: str) -> str:
    """One spelling for line ends, spaces and accents, and no invisible characters. Call it after `repair_latex`."""

    def remove(match: re.Match[str]) -> str:
        # Most are what a PDF's ligature left inside a word. Two numbers must not close up into one.
        between_digits = (
            text[match.start() - 1 : match.start()].isdigit() and text[match.end() : match.end() + 1].isdigit()
        )
        return " " if between_digits else ""

    visible = _CONTROLS.sub(remove, text).replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
    # Normalising sorts each run of accents, in quadratic time.
    pieces = re.findall(r"[\x00-\x7f]*[^\x00-\x7f]{1,200}|[\x00-\x7f]+", visible) if len(visible) > 5000 else [visible]
    return "".join(unicodedata.normalize("NFC", piece) for piece in pieces).strip()


def printable(text: str) -> str:
    """On one line, and with no terminal escape or other control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def excerpt(value: object) -> str:
    """A value short enough to quote in a message."""
    text = repr(value[:50] + value[-50:] if isinstance(value, str) and len(value) > 100 else value)
    return text if len(text) <= 70 else f"{text[:45]} ... {text[-20:]}"


def without_thousands(text: str) -> str:
    """The text without separators of thousands, plain or LaTeX."""
    return _GROUPED.sub(lambda number: re.sub(_SEPARATOR, "", number[0]), text)


def in_plain_digits(text: str) -> str:
    """One spelling for digits that are raised, lowered or wide, and for a fraction of two numbers."""
    if not text.isascii():
        # Left to itself, NFKC would turn 10² into 102, and 1½ into 11/2.
        text = re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", re.sub("[₀-₉]+", r"_\g<0>", re.sub("[¼-¾⅐-⅞]", r" \g<0>", text)))
        text = unicodedata.normalize("NFKC", text).replace("⁄", "/")
    return _FRACTION.sub(r" \1\2/\3\4 ", text)


def problem_key(problem: str) -> str:
    """Equal for texts that differ only in spacing that changes no meaning. In code, all of it may."""
    if _CODE.search(problem):
        return "\n".join(line.rstrip() for line in problem.strip().splitlines())
    text = _COMMAND_AND_SPACE.sub(r"\1", " ".join(problem.split()))
    return _MEANINGFUL_SPACE.sub("\n", text).replace(" ", "")


def loose_key(text: str) -> str:
    """The text without its spacing, case, punctuation and LaTeX dressing: for copies typeset by someone else."""
    plain = unicodedata.normalize("NFKC", text).replace("−", "-")
    return "".join(_KEPT.findall(_SPELLINGS.sub("", _DRESSING.sub(" ", plain)).casefold()))


def bare_words(text: str) -> list[str]:
    """Its words and runs of digits, without signs or LaTeX commands. Each letter of another script is a word."""
    plain = re.sub(r"\\(?:begin|end)\{\w+|\\[A-Za-z]+", " ", without_thousands(unicodedata.normalize("NFKC", text)))
    return re.findall(r"\d+|[a-z]+|[^\W_]", plain.casefold())


def problem_id(question: str, options: Iterable[str] = ()) -> str:
    """The same for every copy of a problem, whatever its spacing, its place or the order of its options.

    Evaluations store it and seed their samples with it, so it cannot follow a change to `problem_key`.
    """
    parts = ["".join(part.split()) for part in (question, *sorted(options))]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
