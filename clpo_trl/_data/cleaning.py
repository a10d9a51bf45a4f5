"""Rebuild each row as a prompt and a gold, and remove the repeats."""

import re
from collections.abc import Iterable
from typing import Any

from clpo_trl._data.account import Account
from clpo_trl._data.chats import text_of, turns_of
from clpo_trl._data.choices import FROM_ONE, FROM_ZERO, TEXT, choices_in, form_of
from clpo_trl._data.columns import Draft, recognise
from clpo_trl._data.golds import read_gold
from clpo_trl._data.names import path_of
from clpo_trl._data.options import DataOptions, Needs
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._data.rows import LONGEST_TEXT, NoGold, SourceRow, cell_at, is_empty, nested
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_key
from clpo_trl._prompts import make_prompt, strip_instructions
from clpo_trl._text import excerpt, problem_key, repair_latex, tidy

# What a spreadsheet has below its data or its header: a sum, or a unit such as "(text)".
_NOT_A_PROBLEM = re.compile(r"(?i)(?:grand |sub)?totals?:?|sum:?|\(?text\)?|\[text\]|\([a-z]+\)|-+|#[A-Z/0]+[!?]?")
# We write the first three. The trainer would take the others for a picture, or pass them to a reward function twice.
_RESERVED = {"prompt", "problem", "solution", "image", "images", "prompts", "completions", "completion_ids", "lenient"}


def rebuild(rows: Iterable[SourceRow], options: DataOptions, needs: Needs, into: ProblemSet) -> None:
    drafts = _drafts(rows, account := Account(options, needs), into)
    listing = [(draft, choices) for draft in drafts if not draft.choices and (choices := choices_in(draft.text))]
    # A stray list among free answers, as DAPO has a few, does not make a test of multiple choice.
    for draft, choices in listing if len(listing) > len(drafts) / 100 else ():
        draft.choices = choices
    form = options.solution_form
    if form not in (TEXT, FROM_ZERO, FROM_ONE):
        form = form_of([(one.choices, one.column, one.gold) for one in drafts if one.choices])
    questions, into.columns = account.questions(into.source, drafts, form), account.lines(drafts, form)
    firsts: dict[tuple[str, ...], Draft] = {}
    conflicts: dict[tuple[str, ...], str] = {}
    for draft in drafts:
        with into.reading(draft.row, draft.copies):
            account.require_trusted(draft.column)
            text, gold = draft.text, str(draft.gold)
            _settle(draft, form or FROM_ZERO, options, needs)
            into.counts["repaired"] += repair_latex(text) != text or repair_latex(gold, is_formula=True) != gold
            # Without a gold, the other columns say what is right.
            key = (problem_key(draft.text), draft.system, repr(draft.row.values) if draft.gold is None else "")
            first = firsts.setdefault(key, draft)
            if first.gold != draft.gold and gold_key(str(first.gold)) != gold_key(str(draft.gold)):
                conflicts.setdefault(key, " and ".join(f"{one.gold!r} ({one.row.location})" for one in (first, draft)))
    if len(conflicts) == len(firsts) > 0:
        fix, pair = "Correct them, or check --problem_column and --solution_column.", next(iter(conflicts.values()))
        questions.append(f"{into.source}: every problem has conflicting answers, such as {pair}. {fix}")
    into.refuse_if_needed(*questions, naming=None if options.solution_column else account.gold_option())
    into.counts["conflicting"] = len(conflicts)
    has_golds = any(draft.gold is not None for draft in firsts.values())
    for draft in (draft for key, draft in firsts.items() if key not in conflicts):
        row = {"prompt": make_prompt(draft.text, options, draft.system), "problem": draft.text}
        into.rows.append(row | ({"solution": draft.gold} if has_golds else {}) | draft.row.values)


def _drafts(rows: Iterable[SourceRow], account: Account, into: ProblemSet) -> list[Draft]:
    """Of each row that is no exact copy."""
    found: dict[tuple[Any, ...], Draft] = {}
    exact: dict[int, Draft] = {}  # 99 in 100 rows of DAPO's file stop at this look-up
    options, needs = account.options, account.needs
    for row in rows:
        into.counts["read"] += 1
        try:
            if not (draft := exact.get(digest := hash(repr(row.values)))):
                columns = recognise(row, options.problem_column, options.solution_column)
                if (picture := columns.needs_picture(row)) or len((new := columns.draft(row)).text) > LONGEST_TEXT:
                    into.counts["pictures" if picture else "overlong"] += 1
                    continue
                key = new.text, new.system, new.choices, repr(row.values if new.gold is None else new.gold)
                if (draft := found.setdefault(key, new)) is new:
                    account.see(exact.setdefault(digest, draft), columns)
                    kept = [name for name in row.values if needs.own and name not in _RESERVED]
                    kept += ["trace"] if options.trace_column else []
                    draft.row = row._replace(values={name: row.values[name] for name in kept})
            draft.copies += 1
        except InputError as error:
            raise row.error(str(error)) from None
    if not found:
        fault = "needs a picture. Set --problem_column to do without" if into.counts["pictures"] else "is overlong"
        raise InputError(f"{into.source}: every problem {fault}.")
    return list(found.values())


def _settle(draft: Draft, form: str, options: DataOptions, needs: Needs) -> None:
    """With `needs.check_gold` a row needs a gold that passes it. Without, a cell that is no gold stays as written."""
    text, is_named = draft.text, True
    if draft.choices:
        text, draft.gold, is_named = draft.choices.settled(text, draft.gold, form, needs.letter_and_value)
    draft.text = bare_problem(text, options.instruction)
    draft.system = strip_instructions(_mended(draft.system), options.instruction)
    try:
        if not is_named:
            fix = "If those are no options, leave them out of --problem_column, or name them before the question."
            raise NoGold(f"the answer {draft.gold!r:.70} is not the letter, position or text of an option. {fix}")
        draft.gold = read_gold(draft.gold, draft.text, options.solution_form, draft.column)
    except NoGold:
        if needs.check_gold:
            raise
    if needs.check_gold:
        needs.check_gold(draft.gold)


def bare_problem(text: str, instruction: str | None = None) -> str:
    """The problem, mended and without any instruction."""
    if is_empty(bare := strip_instructions(_mended(text), instruction)):
        raise InputError("the problem is empty or no text. Fill it in, or remove a row that only holds units or notes.")
    if _NOT_A_PROBLEM.fullmatch(bare):
        raise InputError(f"{bare!r} is a total, a unit or a missing value, not a problem. Remove the row.")
    return bare


def with_trace(row: SourceRow, column: str) -> SourceRow:
    """The row with the column's text, or its chat's last reply, as `trace`. That is None where the row has neither."""
    try:
        cell = nested(cell_at(row, path_of(row.values, column)))
        if (turns := turns_of(cell)) is not None:
            cell = next((text_of(turn.content) for turn in turns[::-1] if turn.role == "assistant"), None)
        if not isinstance(cell, str | None):
            fix = f"Set --trace_column to a column or a part that is, such as {column}.0."
            raise InputError(f"the trace {excerpt(cell)} is not a text or a chat. {fix}")
        if len(cell or "") > LONGEST_TEXT:
            raise InputError(f"the trace is over {LONGEST_TEXT:,} characters long. Remove it.")
        return row._replace(values=row.values | {"trace": _mended(cell or "") or None})
    except InputError as error:
        raise row.error(str(error)) from None


def _mended(text: str) -> str:
    require_whole_characters(text)
    return tidy(repair_latex(text))


def require_whole_characters(problem: str) -> None:
    if re.search("[\ud800-\udfff]", problem):
        raise InputError("the text holds half of a \\u escape pair, which no tokenizer takes. Complete it.")
