"""Multiple choice: the options that a problem lists, and the option that an answer, a gold or a cell names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.structures import read_collection
from clpo_trl._grading.wording import HEDGE, QUALIFIER, WITHDRAWAL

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
_NO_OPTION = re.compile(
    r"\([a-j]\)[^ .:,]|[a-j](?::[^ ]| \(| -)|\(\w\)(?:[(^]| ?(?:=|\\cdot))|[A-Z] ?: ?[A-Z][A-Z: ]*+=|\w\.[A-Za-z]\."
)
_ANOTHER_OPTION = re.compile(
    rf"(?<![\w)])\(?[A-Ja-j]\)|\b[A-J][.:] |\b(?:wrong|incorrect)\b|^\W*+(?!Either){HEDGE.pattern}"
    rf"|^(?!Both)(?:.*(?:[,;和]|\b(?:and|also|is|s|[Aa]ctually) |{HEDGE.pattern}))?"
    r"\W*+[A-HJ]\b(?!-| (?!and|or|is)[a-z])"
)
_TRAILING_LETTER = re.compile(r"(?![A-Za-z]{3})(.*[\d}%°]) \( ?(?:(?i:option|choice) )?([A-J]) ?\)")
_LABELLED_GOLD = re.compile(r"\(([A-J])\) (?!(?:or|and) \(?[A-J]\b|.*[,;] ?\([B-J]\) (?!and|or))(.+)", re.DOTALL)
_RUN_OF_LETTERS = re.compile(r"(?:[A-J] ?){2,}|(?:\([A-J]\) ?){2,}")


class Option(NamedTuple):
    letter: str  # A capital.
    text: str  # Empty if the letter stands alone.


def read_option(text: str) -> Option | None:
    """One multiple-choice letter, with or without brackets or the option's text. `(a)(b+1)` and `a:b` are algebra."""
    if trailing := _TRAILING_LETTER.fullmatch(text):
        text = f"({trailing[2]}) {trailing[1]}"
    option = _OPTION.fullmatch(text)
    if not option or _NO_OPTION.match(text):
        return None
    rest = (option[2] or option[4] or option[5] or "").lstrip(".: ")
    if _ANOTHER_OPTION.search(rest) or WITHDRAWAL.search(rest):
        return None
    return Option((option[1] or option[3]).upper(), rest.strip())


def read_labelled_gold(text: str) -> Option | None:
    """A gold of a letter and a value. In `(C) Either A or B` the words are the option's own, and no hedge."""
    option = Option(*found.groups()) if (found := _LABELLED_GOLD.fullmatch(text)) else read_option(text)
    return option if option and option.text else None


def read_letters(text: str) -> list[Option] | None:
    """Several options that are all chosen. A run such as `BD` is in the alphabet's order, unlike the word `BAD`."""
    text = re.sub(r"^(?:(?i:both|options|choices) |选项?)++", "", text)
    members = re.findall("[A-J]", text)
    if not (_RUN_OF_LETTERS.fullmatch(text) and members == sorted(set(members))):
        members = read_collection(re.sub("[&与]", ",", text))
    options = sorted(filter(None, map(read_option, members)))
    return options if len(options) == len(members) > 1 and not (HEDGE.search(text) or QUALIFIER.search(text)) else None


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
    option = read_labelled_gold(plain) or read_option(plain)
    name = (option.letter if option else plain).casefold()
    keys = [key for key in options if key.casefold() == name or key == gold]
    return next(iter(keys or [key for key, text in options.items() if gold and text == gold]), None)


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
