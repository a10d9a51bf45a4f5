"""The options of a multiple-choice problem, in whatever form a row holds them, and which of them its gold names."""

import re
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from clpo_trl._data.rows import NoGold, fold_name, nested
from clpo_trl._errors import InputError
from clpo_trl._grading.choices import split_label
from clpo_trl._grading.golds import gold_text
from clpo_trl._text import excerpt

_LISTS = ("options", "choices", "answer_choices", "answer_options", "endings")
_ONE_OPTION = re.compile(r"(?:(?:option|choice|answer|op)_?)?\(?([a-z])\)?|(?:option|choice|ending)_?(\d\d?)")

# What a whole number in the answer column may be. Only the whole column can tell.
TEXT, FROM_ZERO, FROM_ONE = "an option's own text", "a position from 0", "a position from 1"


def option_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """The column that lists the options, or else one column for each."""
    spelled = {fold_name(name): name for name in names}
    if listed := [spelled[name] for name in _LISTS if name in spelled]:
        return (listed[0],)
    single = {m[1] or int(m[2]): name for key, name in spelled.items() if (m := _ONE_OPTION.fullmatch(key))}
    for labels in (ascii_uppercase.lower(), range(26), range(1, 27)):
        count = next((n for n, label in enumerate(labels) if label not in single), 26)
        if count > 1:
            return tuple(single[label] for label in labels[:count])
    return ()


@dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The source's own, which need not be letters."""
    numbers: tuple[str, ...] = (TEXT, FROM_ZERO, FROM_ONE)
    """What the names of the columns allow a whole number to be, the likeliest first."""

    def position(self, gold: Any) -> tuple[int, bool]:
        """Of the option that the gold names, and whether it names it by a label and not by its text."""
        if not (said := "" if gold is None else str(gold).strip()):
            raise NoGold("the answer is empty. Fill it in, or remove the row.")
        letters = list(ascii_uppercase[: len(self.texts)])
        for names, by_label in ((self.labels, True), (letters, True), (self.texts, False)):
            if said in names:
                return names.index(said), by_label
        for index, (letter, text) in enumerate(zip(letters, self.texts, strict=True)):
            if split_label(said) in ((letter, ""), (letter, text)):
                return index, True
        with suppress(InputError):
            if (plain := gold_text(gold)) != said:  # 29.0, or a worked text that ends in a box
                return self.position(plain)
        raise NoGold(
            f"the answer {excerpt(gold)} is not the letter, position or text of one of the {len(self.texts)} choices. "
            "Write its letter, or set --problem_column to leave the choices out."
        )

    def readings(self, gold: Any) -> dict[str, int] | None:
        """For a whole number, the option that it names under each reading that it allows. None for other golds."""
        said = str(gold).strip().removesuffix(".0")
        if not re.fullmatch(r"[0-9]{1,9}", said) or said in self.labels:
            return None
        found = {name: int(said) - first for name, first in ((FROM_ZERO, 0), (FROM_ONE, 1))}
        found = {name: index for name, index in found.items() if 0 <= index < len(self.texts)}
        found |= {TEXT: self.texts.index(said)} if said in self.texts else {}
        return {name: found[name] for name in self.numbers if name in found} or None

    def posed(self, problem: str, lettered: bool = True) -> str:
        """A gold that is a choice's own text must not be answered by a letter, so such choices get none."""
        if not problem.strip():
            return problem
        pairs = list(zip(ascii_uppercase, self.texts, strict=False))
        if all(any(f"{letter}{mark} {text}" in problem for mark in ".):") for letter, text in pairs):
            return problem
        return "\n".join([problem, "", *(f"{letter}. {text}" if lettered else f"- {text}" for letter, text in pairs)])


def choices_of(cells: dict[str, Any], gold: Any, gold_is_position: bool) -> Choices | str | None:
    """From the cells of `option_columns`. Options that are written as one text stay that text."""
    labels: list[Any] = []
    if len(cells) > 1:
        options = ["" if cell is None else cell for cell in cells.values()]
        while options and options[-1] == "":
            options.pop()
        named = str(gold).strip("(). ").upper() in list(ascii_uppercase[: len(cells)])
        letters = "".join(map(str.strip, cells))
        like_variables = len(letters) == len(cells) and (len(cells) < 4 or letters.islower())
        if like_variables and not named and not any(re.search("[A-Za-z]{2}", str(option)) for option in options):
            return None  # a, b and c may well be the numbers of the problem
    else:
        options = nested(*cells.values())
    if isinstance(options, str):
        return options.strip() or None
    if isinstance(options, dict) and isinstance(options.get("text"), list):
        labels, options = list(options.get("label") or []), options["text"]
    elif isinstance(options, dict):  # Arrow fills in the keys that only other rows have
        labels = sorted(label for label, text in options.items() if text is not None)
        if gold is None and any(len(label) > 3 for label in labels):
            return None  # settings, for a reward of the user's
        options = [options[label] for label in labels]
    elif isinstance(options, list) and all(isinstance(option, dict) and "text" in option for option in options):
        labels, options = [option["label"] for option in options if "label" in option], [o["text"] for o in options]
    if not isinstance(options, list) or not options:
        return None
    if len(options) > len(ascii_uppercase) or any(isinstance(option, dict) for option in options):
        raise InputError(
            f"the choices {excerpt(options)} are not a list of up to 26 texts. Correct them, or set --problem_column "
            "to leave them out."
        )
    texts = [str(option).strip() for option in options]
    marked = [option for option in map(split_label, texts) if option and option.text]
    if "".join(option.letter for option in marked) == ascii_uppercase[: len(texts)]:
        texts = [option.text for option in marked]
    positions = (FROM_ONE, FROM_ZERO) if next(iter(cells)).strip().endswith("1") else (FROM_ZERO, FROM_ONE)
    numbers = positions if gold_is_position else (TEXT, *positions)
    return Choices(tuple(texts), tuple(map(str, labels)) if len(labels) == len(texts) else (), numbers)


def require_named(options: str, gold: Any) -> None:
    """Options in one text have no positions, so a whole number that is not among them names none."""
    if re.fullmatch("[0-9]", said := str(gold).strip()) and said not in re.findall("[0-9]+", options):
        raise NoGold(f"the answer {said} is none of the options {excerpt(options)}. Write the option's letter.")


class NumberedAnswers:
    """What the whole numbers in a source's answer column mean: the one reading that all of them allow."""

    def __init__(self) -> None:
        self._possible = [TEXT, FROM_ZERO, FROM_ONE]
        self._undecided: InputError | None = None

    def see(self, readings: dict[str, int], gold: Any, location: str) -> None:
        before, self._possible = self._possible, [name for name in readings if name in self._possible]
        fix = "Write its letter, or set --problem_column to leave the choices out."
        if not self._possible:
            raise InputError(
                f"the answer {gold} must be {' or '.join(readings)}, but earlier ones are {before[0]}. {fix}"
            )
        # A number in quotes is text, if it can be. A bare one is as often a position.
        if type(gold) is not str and len(self._possible) > 1 and not self._undecided:
            self._undecided = InputError(f"{location}: the answer {gold} could be {' or '.join(readings)}. {fix}")

    @property
    def reading(self) -> str:
        if self._undecided and self._possible[0] == TEXT and len(self._possible) > 1:
            raise self._undecided
        return self._possible[0]
