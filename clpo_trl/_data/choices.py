"""The options of a multiple-choice problem, in whatever form a row holds them, and which of them its gold names."""

import re
from string import ascii_uppercase
from typing import Any, NamedTuple

from clpo_trl._data.golds import gold_or_none
from clpo_trl._data.names import ColumnPath, fold_name
from clpo_trl._data.rows import nested
from clpo_trl._errors import InputError
from clpo_trl._grading.choices import option_lists, split_label
from clpo_trl._text import excerpt, loose_key, problem_id

_LISTS = ("options", "choices", "answer_choices", "answer_options", "endings")
_ONE_OPTION = r"(?:(?:option|choice|answer|op)_?)?\(?([a-z])\)?|(?:option|choice|ending)_?(\d\d?)"
_DISTRACTOR = re.compile(r"(?:distractor|(?:incorrect|wrong)_answer)(?:s|_?\d)")
_SEVERAL = re.compile(r"(?:\(?[A-Z]\)?(?:[\s,;，、&]|and)*+){2,}|[a-z\d](?:, ?[a-z\d])+")

# How a gold may name an option. The last three are values of `solution_form`.
LETTER, TEXT, FROM_ZERO, FROM_ONE = "letter", "text", "from_0", "from_1"


def option_columns(paths: list[ColumnPath], any_family: bool = False) -> list[ColumnPath]:
    """The column that lists the options, or else one column for each. With `any_family`, any that are numbered."""
    spelled = {fold_name(path[-1]): path for path in paths}
    if listed := [spelled[name] for name in _LISTS if name in spelled][:1]:
        return listed
    pattern = r"(?:.*_)?([a-z])|\D*(\d\d?)|" * any_family + _ONE_OPTION
    single = {m[m.lastindex or 0]: path for name, path in spelled.items() if (m := re.fullmatch(pattern, name))}
    for labels in (ascii_uppercase.lower(), range(26), range(1, 27)):
        if (count := next((n for n, label in enumerate(labels) if str(label) not in single), 26)) > 1:
            return [single[str(label)] for label in labels[:count]]
    return [path for name, path in spelled.items() if _DISTRACTOR.fullmatch(name)]


class Choices(NamedTuple):
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()  # the source's own, which need not be letters
    counted: str | None = None  # as their own columns or keys are numbered
    in_text: bool = False  # found in the problem, so the gold need not be one of them

    def readings(self, gold: Any) -> dict[str, list[int]]:
        """The options that the gold names, under each reading that it allows."""
        if whole := self._one(gold):
            return {form: [index] for form, index in whole.items()}
        if isinstance(gold, str) and _SEVERAL.fullmatch(gold.strip()):
            gold = re.findall(r"\w", gold.replace("and", "").upper())
        if isinstance(gold, list) and len(gold) == len(self.texts) and all(mark in (0, 1) for mark in gold):
            return {LETTER: [index for index, mark in enumerate(gold) if mark]} if any(gold) else {}
        each = [self._one(item) for item in gold] if isinstance(gold, list) and gold else [{}]
        return {form: [one[form] for one in each] for form in each[0] if all(form in one for one in each)}

    def _one(self, gold: Any) -> dict[str, int]:
        said, letters = str(gold).strip(), list(ascii_uppercase[: len(self.texts)])
        if names := self.labels if said in self.labels else letters if said in letters else None:
            return {LETTER: names.index(said)} | ({TEXT: self.texts.index(said)} if said in self.texts else {})
        keys, key = [loose_key(text).strip("*") for text in self.texts], loose_key(said)
        found = {TEXT: keys.index(key)} if key and keys.count(key) == 1 else {}
        found |= {TEXT: self.texts.index(said)} if said in self.texts else {}
        if re.fullmatch("[0-9]{1,2}", said):
            places = ((FROM_ZERO, int(said)), (FROM_ONE, int(said) - 1))
            return found | {form: index for form, index in places if 0 <= index < len(letters)}
        if not found and (label := split_label(said)) and label.letter in letters:
            index = letters.index(label.letter)
            found = {LETTER: index} if loose_key(label.text).strip("*") in ("", keys[index]) else {}
        plain = None if found else gold_or_none(gold)  # 29.0, or a worked text that ends in a box
        return self._one(plain) if plain and plain != said else found

    def settled(self, problem: str, gold: Any, form: str, letter_and_value: bool) -> tuple[str, Any, bool]:
        """The problem with its options, the gold as a right answer would give it, and whether the gold fits."""
        readings = {} if gold is None else self.readings(gold)
        form = next((one for one in (form, LETTER, TEXT) if one in readings), "")
        if not form or (self.in_text and form == LETTER):
            return self.posed(problem), gold, self.in_text or gold is None
        letters = [ascii_uppercase[index] for index in readings[form]]
        text = gold_or_none(value := gold if self.in_text else self.texts[readings[form][0]])
        if form != TEXT or len(letters) > 1 or not text:
            return self.posed(problem), letters, True
        has_letter = letter_and_value and self._are_in(problem)
        return self.posed(problem, lettered=False), f"({letters[0]}) {text}" if has_letter else value, True

    def _are_in(self, problem: str) -> bool:
        pairs = zip(ascii_uppercase, self.texts, strict=False)
        return self.in_text or all(any(f"{key}{mark} {text}" in problem for mark in ".):") for key, text in pairs)

    def posed(self, problem: str, lettered: bool = True) -> str:
        """A gold that is a choice's own text must not be answered by a letter, so such choices get none."""
        if not problem.strip() or self._are_in(problem):
            return problem
        pairs = zip(ascii_uppercase, self.texts, strict=False)
        return "\n".join([problem, "", *(f"{letter}. {text}" if lettered else f"- {text}" for letter, text in pairs)])


def choices_in(problem: str) -> Choices | None:
    lists = [tuple(options.values()) for _, options in option_lists(problem, "ABCDEFGHIJ")] if "B" in problem else []
    return Choices(lists[-1], in_text=True) if lists else None


def choices_of(cells: dict[str, Any], gold: Any, are_named: bool) -> Choices | str | None:
    """From the cells of `option_columns`. Options that are written as one text stay that text."""
    labels: list[Any] = []
    first, options = next(iter(cells)).strip(), ["" if cell is None else nested(cell) for cell in cells.values()]
    while options and options[-1] == "":
        options.pop()
    listed: Any = options[0] if len(cells) == 1 and options else options
    letters = "".join(map(str.strip, cells))
    if _DISTRACTOR.fullmatch(fold_name(first)) and isinstance(listed, list) and listed:
        listed = sorted([gold, *listed], key=lambda text: problem_id(str(text)))  # No place gives the gold away.
    elif not are_named and len(letters) == len(cells) and (len(cells) < 4 or letters.islower()):
        named = str(gold).strip("(). ").upper() in list(ascii_uppercase[: len(cells)])
        if not named and not any(re.search("[A-Za-z]{2}", str(option)) for option in options):
            return None  # a, b and c may well be the numbers of the problem
    if isinstance(listed, list) and all(isinstance(one, dict) and max(map(len, one), default=0) == 1 for one in listed):
        listed = {label: text for one in listed for label, text in one.items() if text is not None}
    if isinstance(listed, dict) and isinstance(listed.get("text"), list):
        labels, listed = listed["label"] if isinstance(listed.get("label"), list) else [], listed["text"]
    elif isinstance(listed, dict):  # Arrow fills in the keys that only other rows have
        labels = sorted((label for label, text in listed.items() if text is not None), key=lambda key: key.rjust(2))
        if gold is None and any(len(label) > 3 for label in labels):
            return None  # settings, for a reward of the user's
        listed = [listed[label] for label in labels]
    elif isinstance(listed, list) and all(isinstance(option, dict) and "text" in option for option in listed):
        labels, listed = [option["label"] for option in listed if "label" in option], [o["text"] for o in listed]
    if not isinstance(listed, list) or not listed:
        return listed.strip() or None if isinstance(listed, str) else None
    if len(listed) > len(ascii_uppercase) or any(isinstance(option, dict) for option in listed):
        raise InputError(f"the choices {excerpt(listed)} are not up to 26 texts. Leave them out of --problem_column.")
    texts = [str(option).strip() for option in listed]
    marked = [option for option in map(split_label, texts) if option and option.text]
    if "".join(option.letter for option in marked) == ascii_uppercase[: len(texts)]:
        texts = [option.text for option in marked]
    counted = {"0": FROM_ZERO, "1": FROM_ONE}.get(str(labels[0]) if labels else first[-1:])
    return Choices(tuple(texts), tuple(map(str, labels)) if len(labels) == len(texts) and not counted else (), counted)


def form_of(golds: list[tuple[Choices, ColumnPath, Any]]) -> str | None:
    """How the golds that are no letters name their options, if the whole column leaves only one reading."""
    forms, read, text = [TEXT, FROM_ZERO, FROM_ONE], [], TEXT
    for choices, column, gold in golds:
        its = {} if gold is None else choices.readings(gold)
        text = LETTER if list(its) == [LETTER] else text  # Then `A` is a letter even where it is an option's text.
        if gold is not None and LETTER not in its and (its or choices.in_text):
            is_index = fold_name(column[-1]).endswith(("index", "idx")) and len(its) > 1
            forms = [form for form in forms if form in its and not (is_index and form == TEXT)]
            read.append((choices, gold))
    if all(choices.in_text for choices, _ in read):
        return text if TEXT in forms or not forms else None
    if len(forms) < 2 or TEXT in forms:  # A number in quotes is text, if it can be. A bare one is as often a position.
        is_settled = len(forms) == 1 or (forms and all(type(gold) is str for _, gold in read))
        return forms[0].replace(TEXT, text) if is_settled else None
    return read[0][0].counted or (FROM_ZERO if len(read) == 1 else None)  # One row cannot show how its source counts.
