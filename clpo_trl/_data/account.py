"""Account for every column: say what became of it, and ask about one that may belong to the problem or its gold."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from clpo_trl._data.chats import spoken, turns_of
from clpo_trl._data.choices import LETTER, TEXT, choices_in, option_columns
from clpo_trl._data.columns import Columns, Draft
from clpo_trl._data.golds import gold_or_none, is_same
from clpo_trl._data.names import ColumnPath, flag, is_sure_gold, listed, name_words, role_of
from clpo_trl._data.options import DataOptions, Needs
from clpo_trl._data.rows import NoGold, leaves
from clpo_trl._errors import InputError
from clpo_trl._grading import extract_answer
from clpo_trl._text import bare_words, excerpt

# Prose, several lines, a formula, several numbers, or a picture. An address, a date or a label is none of these.
_CONTENT = re.compile(
    r"(?!\w+://|\d{4}-\d\d-)(?:(?:\S+\s+){4}|(?=.*(?:[.?!]$|\d [a-z]))(?:\S+\s+){2}"
    r"|.*(?:[\n。？，=$\\^*+|]|\w\(\S|\d[, ]+-?\d|\.(?:png|jpe?g|svg)$))"
)
_JUDGED = 1000  # of each column's filled cells


class Account:
    def __init__(self, options: DataOptions, needs: Needs) -> None:
        self.options, self.needs, self._rows, self._stated = options, needs, 0, 0
        self._disagreements: dict[ColumnPath, str] = {}
        self._roles: dict[str, dict[ColumnPath, None]] = {role: {} for role in ("Problem", "Options", "Gold")}
        self._signs: dict[ColumnPath, Counter[str]] = defaultdict(Counter)  # for each column with no role in some row
        self._dresses: dict[ColumnPath, set[int]] = defaultdict(set)
        self._golds: dict[int, str] = {}

    def see(self, draft: Draft, columns: Columns) -> None:
        self._rows += 1
        used = {"Problem": draft.parts, "Options": draft.options, "Gold": [draft.column] if draft.column else []}
        for role, paths in used.items():
            self._roles[role] |= dict.fromkeys(paths)
        others = dict(leaves(draft.row.values, {*draft.parts, *draft.options, draft.column}))
        shown = f"{draft.choices.posed(draft.text) if draft.choices else draft.text}\n{draft.system}"
        gold = gold_or_none(draft.gold) or ""
        is_clash = self._golds.setdefault(hash(shown), gold) != gold and bool(draft.text)
        for name in (judged := [name for name in others if self._signs[name]["filled"] < _JUDGED]):
            signs = self._judge(name, others[name], draft.text, shown, gold, is_clash) if role_of(name).part else []
            self._signs[name].update(["filled", *signs])
        if judged and re.fullmatch(r"(?i)\(?[A-J]\)?(?:, [A-J])*|\d", gold) and not choices_in(shown):
            family = option_columns([n for n in judged if role_of(n).part and isinstance(others[n], str)], True)
            is_unseen = not gold.isdigit() and not re.search(r"\bB\b", shown)  # Then no name rules a list out.
            for name in [name for name in judged if role_of(name).part == "perhaps" or is_unseen]:
                count = len(others[name]) if _is_list(others[name]) else len(family) * (name in family)
                self._signs[name]["options"] += count > 1 and not (gold.isdigit() and int(gold) > count)
        if gold.isdigit() and not draft.choices and gold in re.findall(r"\d+(?:\.\d+)?", shown):
            names = name_words(" ".join((*draft.column, *draft.row.values)))
            self._stated += " once" in shown or "target" in names or "goal" in names
        rivals = {name: others[name] for name in others if role_of(name).gold or self._may_repeat_gold(name)}
        for name, cell in (dict(columns.gold_cells(draft.row)) | rivals).items():
            if gold and name != draft.column:
                self._signs[name]["same" if self._agrees(draft, gold, name, cell) else "differs"] += 1

    def _judge(self, name: ColumnPath, cell: Any, question: str, shown: str, gold: str, is_clash: bool) -> list[str]:
        """The signs that the cell is a part of its problem."""
        text = str(cell)
        with suppress(InputError):
            text = spoken(cell, whole=False)[1].strip()
        words, known, owns = bare_words(text[:20_000]), set(bare_words(shown)), map(set, map(name_words, name))
        is_new, is_open = len(set(words) - known) > len(set(words)) / 10, role_of(name).part == "perhaps"
        # Even a label is needed if the problem speaks of it, or has several answers without it.
        spoken_of = known - {"answer", "correct", "question", "problem"} | {"unit", "units"}
        signs = {"needed": is_new and (is_clash or any(set() < own <= spoken_of for own in owns))}
        if question and question in text:  # the problem in a dress, which matters if it changes or brings a number
            self._dresses[name].add(hash(dress := text.replace(question, "")))
            signs["content"] = is_open and bool(re.search(r"\w \d+\b(?!:)", dress))
        elif is_new and is_open and (_is_list(cell) or _CONTENT.match(text[:2000])):
            # A worked solution starts from the problem's numbers, and comes to the gold near its end.
            ending = max((place for place in range(len(words))[-6:] if words[place] == gold), default=0)
            works_out = any(word.isdigit() and word in known for word in words[:ending])
            signs["content"] = not works_out and extract_answer(text[-2000:]) is None
        return [sign for sign in signs if signs[sign]]

    def _may_repeat_gold(self, name: ColumnPath) -> bool:
        return bool(role_of(name).part) and self._signs[name]["differs"] < self._signs[name]["same"] + 20

    def _is_rival(self, name: ColumnPath) -> bool:
        """By its name and its kind of value, or since it is the gold in at least half of the rows."""
        signs, (part, gold) = self._signs[name], role_of(name)
        return signs["rival"] > 0 or (bool(part) and signs["same"] >= max(signs["differs"], 1 if gold else 2))

    def _agrees(self, draft: Draft, gold: str, name: ColumnPath, cell: Any) -> bool:
        written, is_sure = str(cell).strip(), is_sure_gold(draft.column)
        role = role_of(name).gold or ("perhaps" if turns_of(draft.row.values[name[0]]) else "")
        other = None if is_sure and (len(written) > 200 or "\n" in written) else gold_or_none(cell)
        if is_sure and (not other or len(written) > len(other) + 15):  # A worked solution stops no file.
            return False
        choices = draft.choices or choices_in(draft.text)
        named = [set(map(frozenset, choices.readings(x).values())) if choices else set() for x in (draft.gold, cell)]
        letter, value = sorted((gold, other or ""), key=lambda text: not re.fullmatch("[A-J]", text))
        is_pair = re.fullmatch("[A-J]", letter) and re.fullmatch("(?![A-J]$).+", value) and role == "yes"
        if is_pair and not draft.choices and not all(named):  # as where the options are typeset in another way
            is_wanted = self.needs.letter_and_value and not self.options.solution_column
            if is_wanted and re.search(rf"(?<![A-Za-z]){letter} ?[.):．、]", draft.text):
                draft.gold = f"({letter}) {re.sub(rf'^{letter}[.)] ', '', value)}"
            return True
        if named[0] & named[1] if role and all(named) else is_same(gold, other, by_algebra=bool(role)):
            return True
        alike = all(named) or re.fullmatch(r"[A-J] [A-J]|-?[\d./]+ -?[\d./]+", f"{gold} {other}")
        is_verdict = type(cell) is bool or (other in ("0", "1") and name[-1] in ("correct", "label") and not choices)
        self._signs[name]["rival"] += bool(role and (not is_sure or ((alike or role == "yes") and not is_verdict)))
        if name not in self._disagreements:
            pair = ((draft.column, draft.gold), (name, cell))
            self._disagreements[name] = (
                f"the answer could be {' or '.join(f'{excerpt(its)} in {listed([at])}' for at, its in pair)} "
                f"({draft.row.location}). Choose with {' or '.join(flag('solution', [at]) for at, _ in pair)}."
            )
        return False

    def gold_option(self) -> str:
        return flag("solution", [*self._roles["Gold"]][:1])

    def require_trusted(self, column: ColumnPath) -> None:
        if self.needs.check_gold and self._signs.get(column, Counter())["differs"] and not is_sure_gold(column):
            raise NoGold(f"the answer is missing, and other rows show that {listed([column])} is not it. Fill it in.")

    def _doubtful(self) -> list[ColumnPath]:
        return [
            name
            for name, signs in self._signs.items()
            if 2 * signs["content"] >= signs["filled"] > 0
            or 2 * max(signs["needed"], signs["options"]) >= min(self._rows, _JUDGED)
            or len(self._dresses[name]) > max(1, signs["filled"] / 20)
            if not signs["same"] > 0 == signs["differs"] and not any(name in paths for paths in self._roles.values())
        ]

    def questions(self, source: str, drafts: list[Draft], form: str | None) -> list[str]:
        """Each names the option that settles it. They are raised at once if no problem or no gold was found."""
        (parts, options, golds), doubtful = map(list, self._roles.values()), self._doubtful()
        lists = [name for name in doubtful if self._signs[name]["options"] >= 0.9 * self._signs[name]["filled"]]
        whole = flag("problem", [*(name for name in doubtful if name not in lists), *parts, *(options or lists)])
        given, needs, found, asked = self.options, self.needs, listed([*parts, *golds, *self._signs]), []
        if not parts:
            fix = f"Name the problem's columns with {whole if doubtful else '--problem_column'}."
            asked.append(f"no problem column among the filled ones: {found}. A table needs a header. {fix}")
        elif doubtful and not (given.problem_column or needs.own):
            fix = f"Name all that does, as in {whole}, or go without by {flag('problem', parts + options)}."
            asked.append(f"{listed(doubtful)} may belong to the problem. {fix}")
        is_told = needs.own or {"instruction", "system_prompt"} & {*given.rebuilding}
        if not is_told and all(re.fullmatch(r"[\d\s,.\[\]]+", draft.text) for draft in drafts):
            asked.append("the problems are only numbers. Say what to do with them in --instruction.")
        if lacks_gold := not golds and (needs.check_gold or given.solution_column):
            fix = " or ".join(flag("solution", [n]) for n in self._signs if role_of(n).gold) or "--solution_column"
            asked.append(f"no answer column among the filled ones: {found}. Name it with {fix}.")
        if not given.solution_column and (needs.verifier or needs.in_dollars):
            asked += [text for name, text in self._disagreements.items() if self._is_rival(name)][:1]
            if self._stated >= 0.9 * self._rows:
                fix = f"Grade with a function of your own in --reward_funcs, or if not, set {flag('solution', golds)}."
                asked.append(f"the problems state {listed(golds)}, so it may be a goal and not the answer. {fix}")
        if not form:
            fix = "Set --solution_form to from_0, from_1 or text."
            asked.append(f"a number in {listed(golds)} could be an option's position from 0 or 1, or its text. {fix}")
        if not parts or lacks_gold:
            raise InputError("\n".join(f"{source}: {question}" for question in asked))
        return [f"{source}: {question}" for question in asked]

    def lines(self, drafts: list[Draft], form: str | None) -> list[str]:
        roles = {role: list(paths) for role, paths in self._roles.items()}
        roles["Agrees with the gold"] = [n for n, signs in self._signs.items() if signs["same"] > 0 == signs["differs"]]
        unread = [name for name in self._doubtful() if name[0] not in self.needs.parameters]
        roles["Not in the prompt, though it may belong there"] = unread
        rest = [name for name in self._signs if not any(name in paths for paths in roles.values())]
        roles["For your own functions" if self.needs.own else "Not used"] = rest
        how = {"Gold": f", as a position {form}".replace("_", " ") if form not in (TEXT, LETTER) else ""}
        how["Problem"] = ", with a system message" if any(draft.system for draft in drafts) else ""
        return [f"{role}: {listed(paths)}{how.get(role, '')}" for role, paths in roles.items() if paths]


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | dict) and len(cell) > 1 and type(next(iter(cell))) is not bool and not turns_of(cell)
