"""Account for every column: say what became of it, and ask about one that may belong to the problem or its gold."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from clpo_trl._data.chats import spoken, turns_of
from clpo_trl._data.choices import TEXT, choices_in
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
    r"|.*(?:[\n。？，=$\\^*+|]|\d[, ]+-?\d|\.(?:png|jpe?g|svg)$))"
)
_JUDGED = 1000  # of each column's filled cells
_AGREES = "Agrees with the gold"


class Account:
    def __init__(self, options: DataOptions, needs: Needs) -> None:
        self.options, self.needs, self._rows, self._stated, self._disagreement = options, needs, 0, 0, ""
        self._roles: dict[str, dict[ColumnPath, None]] = {role: {} for role in ("Problem", "Options", "Gold", _AGREES)}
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
        for name in [name for name in others if self._signs[name]["filled"] < _JUDGED]:
            signs = self._judge(name, others[name], draft.text, shown, gold, is_clash) if role_of(name).part else []
            self._signs[name].update(["filled", *signs])
        if gold.isdigit() and not draft.choices and gold in re.findall(r"\d+(?:\.\d+)?", shown):
            self._stated += " once" in shown or "target" in name_words(" ".join((*draft.column, *draft.row.values)))
        rivals = dict(columns.gold_cells(draft.row)) | {n: others[n] for n in others if role_of(n).gold}
        for name in [name for name in rivals if name != draft.column and gold]:
            self._compare(draft, gold, name, rivals[name])

    def _judge(self, name: ColumnPath, cell: Any, question: str, shown: str, gold: str, is_clash: bool) -> list[str]:
        """The signs that the cell is a part of its problem."""
        text = str(cell)
        with suppress(InputError):
            text = spoken(cell, whole=False)[1].strip()
        words, known, own = bare_words(text[:20_000]), set(bare_words(shown)), set(name_words(name[-1]))
        is_new, is_open = len(set(words) - known) > len(set(words)) / 10, role_of(name).part == "perhaps"
        is_list = isinstance(cell, list) and len(cell) > 1 and type(cell[0]) is not bool and not turns_of(cell)
        # Even a label is needed if the problem speaks of it, or has several answers without it.
        signs = {"needed": is_new and (is_clash or set() < own <= known | {"unit", "units"})}
        if question and question in text:  # the problem in a dress, which matters if it changes from row to row
            self._dresses[name].add(hash(text.replace(question, "")))
        elif is_new and is_open and (is_list or _CONTENT.match(text[:2000])):
            works_out = words[-1:] == [gold] and any(word.isdigit() and word in known for word in words[:-1])
            signs["content"] = not works_out and extract_answer(text[-2000:]) is None
        family = [other for other in self._signs if other[-1][:-1] == name[-1][:-1] and other[-1][-1:].isdigit()]
        if is_open and (is_list or (len(family) > 1 and isinstance(cell, str))) and not choices_in(shown):
            is_place = gold.isdigit() and len(gold) == 1 and int(gold) <= (len(cell) if is_list else 9)
            is_named = is_place or (is_list and is_new and gold in map(str, cell))
            signs["options"] = is_named or bool(re.fullmatch(r"\(?[A-J]\)?(?:, [A-J])*", gold))
        return [sign for sign in signs if signs[sign]]

    def _compare(self, draft: Draft, gold: str, name: ColumnPath, cell: Any) -> None:
        written, is_sure = str(cell).strip(), is_sure_gold(draft.column)
        other = None if is_sure and (len(written) > 200 or "\n" in written) else gold_or_none(cell)
        if is_sure and (not other or len(written) > len(other) + 15):  # A worked solution stops no file.
            self._signs[name]["differs"] += 1
            return
        choices = draft.choices or choices_in(draft.text)
        named = [set(map(tuple, choices.readings(one).values())) if choices else set() for one in (draft.gold, cell)]
        letter, value = sorted((gold, other or ""), key=lambda text: not re.fullmatch("[A-J]", text))
        is_pair = re.fullmatch("[A-J] (?![A-J]$).+", f"{letter} {value}") and role_of(name).gold == "yes"
        if is_pair and not draft.choices and not all(named):  # as where the options are typeset in another way
            is_wanted = self.needs.letter_and_value and not self.options.solution_column
            if is_wanted and re.search(rf"(?<![A-Za-z]){letter} ?[.):．、]", draft.text):
                draft.gold = f"({letter}) {re.sub(rf'^{letter}[.)] ', '', value)}"
        elif not (named[0] & named[1] if all(named) else gold in written.strip(".").split() or is_same(gold, other)):
            self._signs[name]["differs"] += 1
            alike = all(named) or re.fullmatch(r"[A-J] [A-J]|-?[\d./]+ -?[\d./]+", f"{gold} {other}")
            if alike or not is_sure or (role_of(name).gold == "yes" and type(cell) is not bool):
                pair = ((draft.column, draft.gold), (name, cell))
                self._disagreement = self._disagreement or (
                    f"the answer could be {' or '.join(f'{excerpt(its)} in {listed([at])}' for at, its in pair)} "
                    f"({draft.row.location}). Choose with {' or '.join(flag('solution', [at]) for at, _ in pair)}."
                )
            return
        self._roles[_AGREES][name] = None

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
            if not any(name in paths for paths in self._roles.values())
        ]

    def questions(self, source: str, drafts: list[Draft], form: str | None) -> list[str]:
        """Each names the option that settles it. They are raised at once if no problem or no gold was found."""
        (parts, options, golds, _), doubtful = map(list, self._roles.values()), self._doubtful()
        lists = [name for name in doubtful if self._signs[name]["options"] >= 0.9 * self._signs[name]["filled"]]
        whole = flag("problem", [*(name for name in doubtful if name not in lists), *parts, *(options or lists)])
        given, needs, found, asked = self.options, self.needs, listed([*parts, *golds, *self._signs]), []
        if not parts:
            fix = f"Name the problem's columns with {whole if doubtful else '--problem_column'}."
            asked.append(f"no problem column among the filled ones: {found}. A table needs a header. {fix}")
        elif doubtful and not (given.problem_column or needs.own):
            fix = f"Name all that does, as in {whole}, or go without by {flag('problem', parts + options)}."
            asked.append(f"{listed(doubtful)} may belong to the problem. {fix}")
        elif not given.rebuilding and all(re.fullmatch(r"[\d\s,.\[\]]+", draft.text) for draft in drafts):
            asked.append("the problems are only numbers. Say what to do with them in --instruction.")
        if lacks_gold := not golds and (needs.check_gold or given.solution_column):
            asked.append(f"no answer column among the filled ones: {found}. Name it with --solution_column.")
        if not given.solution_column and (needs.verifier or needs.in_dollars):
            asked += filter(None, [self._disagreement])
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
        roles[_AGREES] = [name for name in roles[_AGREES] if not self._signs[name]["differs"]]
        roles["Not in the prompt, though it may belong there"] = self._doubtful()
        rest = [name for name in self._signs if not any(name in paths for paths in roles.values())]
        roles["For your own functions" if self.needs.own else "Not used"] = rest
        how = {"Gold": f", as a position {form}".replace("_", " ") if form != TEXT else ""}
        how["Problem"] = ", with a system message" if any(draft.system for draft in drafts) else ""
        return [f"{role}: {listed(paths)}{how.get(role, '')}" for role, paths in roles.items() if paths]
