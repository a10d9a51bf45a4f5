"""Multiple choice: the options that a problem lists, and the option that an answer, a gold or a cell names."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.structures import read_collection
from clpo_trl._grading.wording import HEDGE, WITHDRAWAL

OR = " <OR> "  # Between the accepted spellings of a gold.

# `A.`, `A)`, `A:`, `A -`, `(A)` or `[A]`, perhaps after a bullet or "Option", or as AMC sets it: `$\textbf{(A)}`.
_LABEL = (
    r"(?:[-*•] )?(?:(?:Option|Choice) )?(?:\${1,2} ?|\\[\[(] ?)?(?:\\(?:textbf|text|mathrm|mathbf) ?\{ ?|\*\*)?"
    r"(?:\[%(key)s\]|[(（]?%(key)s(?: ?[)）]|[:．、]|\.(?!\d)|(?<=\n.) - ))"
)
_LABELLED = re.compile(r"\(?([A-Za-z])(?: ?[).:）．、]\s*(.*))?", re.DOTALL)
MENTIONED_OPTION = re.compile(r"\(([A-Ja-j])\)|(?<![\w.])([A-J])(?=[.):]|\s*\Z)")
_OPTION = re.compile(
    r"(?:(?i:option|choice) |选项?)?"
    r"(?:[(\[] ?([A-Ja-j]) ?[)\]](.*)|([A-Ja-j])(?:(?: ?[.):]| - (?=[A-Za-z]{3}))(.*)| \((.*)\))?)",
)
_ALGEBRA = re.compile(r"\([a-j]\)[^ .:,]|[a-j](?::[^ ]| \()|[A-Z] ?: ?[A-Z][A-Z: ]*+=")
_ANOTHER_OPTION = re.compile(
    r"(?<![\w)])\(?[A-Ja-j]\)|\b[A-J][.:] |\b(?:wrong|incorrect)\b"
    rf"|^(?!Both)(?:.*(?:[,;和]|\b(?:and|also|is)|{HEDGE.pattern}))?\W*+[A-HJ]\b(?!-| (?!and|or|is)[a-z])"
)
_LEADING_LETTER = re.compile(
    r"(?:(?i:option|choice) |选项?)?"
    r"(?:[(\[] ?[A-J] ?[)\]](?![(^]| ?(?:=|\\cdot))|\(?[a-j][.)] |[A-J](?: ?[.)]|: (?!.*=)| [-(]))"
)
_TRAILING_LETTER = re.compile(r"(.*(?:[\d}%°]|[A-Za-z]{2})) \( ?(?:(?i:option|choice) )?([A-J]) ?\)")
_GOLD_OF_A_LOADER = re.compile(r"\(([A-J])\) (?!(?:or|and) \(?[A-J]\b|.*[,;] ?\([B-J]\) (?!and|or))(.+)", re.DOTALL)
_RUN_OF_LETTERS = re.compile(r"(?:[A-J] ?){2,}|(?:\([A-J]\) ?){2,}")


class Option(NamedTuple):
    letter: str  # A capital.
    text: str  # Empty if the letter stands alone.


def read_option(text: str) -> Option | None:
    """One multiple-choice letter, with or without brackets or the option's text. `(a)(b+1)` and `a:b` are algebra."""
    option = _OPTION.fullmatch(text)
    if not option or _ALGEBRA.match(text):
        return None
    rest = (option[2] or option[4] or option[5] or "").lstrip(".: ")
    if (
        _ANOTHER_OPTION.search(rest)
        or WITHDRAWAL.search(rest)
        or HEDGE.match(rest.lstrip(",( ").removeprefix("Either"))
    ):
        return None
    return Option((option[1] or option[3]).upper(), rest.strip())


def read_labelled_value(text: str, *, in_gold: bool = False) -> Option | None:
    """An option that is given by its letter and its value, in either order: `(C) 25`, `C. 25` or `25 (C)`."""
    if in_gold and (labelled := _GOLD_OF_A_LOADER.fullmatch(text)):
        return Option(labelled[1], labelled[2])  # Its words are the option's own, and no hedge.
    if trailing := _TRAILING_LETTER.fullmatch(text):
        text = f"({trailing[2]}) {trailing[1]}"
    option = read_option(text) if _LEADING_LETTER.match(text) else None
    return option if option and option.text else None


def read_letters(text: str) -> list[Option] | None:
    """Several options that are all chosen. A run such as `BD` is in the alphabet's order, unlike the word `BAD`."""
    text = re.sub(r"^(?:(?i:both|options|choices) |选项?)++", "", text)
    members = re.findall("[A-J]", text)
    if not (_RUN_OF_LETTERS.fullmatch(text) and members == sorted(set(members))):
        members = read_collection(re.sub("[&与]", ",", text))
    options = sorted(filter(None, map(read_option, members)))
    return options if len(options) == len(members) > 1 and not HEDGE.search(text) else None


def split_label(text: str) -> Option | None:
    """The letter, and whatever follows it. For text that is known to be an option, and no algebra."""
    found = _LABELLED.fullmatch(text)
    return Option(found[1].upper(), found[2] or "") if found else None


def without_option_text(answer: str, problem: str) -> str:
    """In "C. Either A or B" the words are the option's own, and no hedge."""
    given = split_label(normalise(answer))
    listed = dict(filter(None, map(split_label, problem.split("\n"))))
    return given.letter if given and normalise(listed.get(given.letter, "")) == given.text else answer


def right_option(options: dict[str, str], gold: str | None) -> str | None:
    """The key of the option that the gold names, by its label or by its text."""
    plain = normalise(gold or "")
    option = read_option(plain)
    name = (option.letter if option else plain).casefold()
    by_label = (key for key in options if key.casefold() == name or key == gold)
    return next(chain(by_label, (key for key, text in options.items() if gold and text == gold)), None)


def option_lists(text: str, keys: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each list with these labels, after the text that comes before it."""
    opening = rf"(?:(?<=[\n.?!:。？：$\]_])[ \t]*|(?<=\w) (?=\({keys[0]}\) )){_LABEL % {'key': keys[0]}}"
    for first in re.finditer(opening, text):
        labels = [first]
        for key in keys[1:]:
            pattern = re.compile(rf"(?:(?<![\w(])|(?=\\)){_LABEL % {'key': key}}")
            if not (label := pattern.search(text, labels[-1].end())):
                break
            labels.append(label)
        on_lines = all(text[label.start() - 1] == "\n" for label in labels[:2])
        stem = text[: first.start()].rstrip()
        # Within a line, "(1)" and "2." are more often part of a formula.
        is_list = len(labels) >= 2 if on_lines else len(labels) >= 3 and keys.isalpha()
        if stem and is_list:
            ends = [label.start() for label in labels[1:]] + [len(text)]
            texts = [text[one.end() : end].strip().partition("\n")[0] for one, end in zip(labels, ends, strict=True)]
            yield stem, dict(zip(keys, texts, strict=False))
