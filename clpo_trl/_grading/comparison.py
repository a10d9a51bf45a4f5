"""Compare an answer with a gold. Structure, units and plain numbers are settled here, and algebra in the worker.

An answer denotes one value, which is chosen without looking at the gold. A rule that tries a second reading when the
first fails lets one completion win for two golds, and nesting multiplies that.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, TypeVar

from clpo_trl._grading import deadline, worker
from clpo_trl._grading.choices import OR, read_labelled_value, read_letters, read_option
from clpo_trl._grading.colons import match_proportions, match_times
from clpo_trl._grading.declarations import LONGEST_ANSWER
from clpo_trl._grading.equations import (
    is_label,
    must_equal_the_value,
    read_solutions,
    read_tuples,
    reports_value,
    same_name,
    same_operands,
)
from clpo_trl._grading.intervals import Interval, connectives_conflict, read_region
from clpo_trl._grading.normalisation import normalise, squeeze
from clpo_trl._grading.numerals import is_integer, numbers_match, read_number, ungroup, without_e_notation
from clpo_trl._grading.sentences import drop_tail
from clpo_trl._grading.structures import (
    INEQUALITY,
    is_constant,
    is_name,
    read_chain,
    read_collection,
    read_matrix,
    read_sequence,
    split_outside_brackets,
)
from clpo_trl._grading.units import PERCENT, Quantity, split_unit, units_agree, without_any_unit
from clpo_trl._grading.wording import count_words, match_truth, match_words

# Deeper than any real answer, and far from the recursion limit.
_DEEPEST = 12
# Far beyond any gold, and small enough that 1e9999999 is never written out.
_LARGEST_EXPONENT = 400

_Member = TypeVar("_Member")
Tolerance = Callable[[Fraction, Fraction], bool]
"""Whether an answer's value is close enough to the gold's."""

_MEMBERSHIP = re.compile(r"^(?:[a-zA-Z]|\([a-z](?:, ?[a-z])++\)) ?\\in(?![a-z]) ?")
_GOLD_OPTION = re.compile(r"\( ?[A-Ja-j] ?\)|[A-J]")
_UNORDERED = re.compile(r"\bor\b|或|^\\?\{")
_ABOUT = re.compile(r"^(?:\\approx|approximately|about|exactly|=) ?")
_ROUGHLY = re.compile(r"^(?:\\sim(?:eq)?|~|roughly) ?")
_CAN_BE_HUGE = re.compile(r"[!^]|\\binom")


class _Scope(NamedTuple):
    close: Tolerance | None
    depth: int = 0


def compare(answer: str, gold: str, close: Tolerance | None = None) -> bool:
    """Whether an extracted answer has the gold's value. Raises `worker.NoVerdict` if the worker times out or fails.

    If the gold is one real number, an answer that is `close` to it matches too, whatever its unit.
    """
    with worker.one_deadline():
        return answer == gold or any(_match_whole(answer, spelling, close) for spelling in gold.split(OR))


def _match_whole(answer: str, gold: str, close: Tolerance | None) -> bool:
    """A whole answer such as "(C) 42" names one option twice, and the gold may name it in either way."""
    close = close if close and real_value(normalise(gold)) is not None else None
    answer, gold = normalise(without_any_unit(answer) if close else answer), normalise(gold)
    if answer == gold or len(answer) > LONGEST_ANSWER:
        return bool(answer) and _match(answer, gold, _Scope(close))
    letters = read_letters(gold) if len(gold) <= LONGEST_ANSWER and not re.search(r";|\d|\b[a-j]\b", gold) else None
    if letters and not any(option.text for option in letters):
        chosen = [option.letter for option in read_letters(answer) or ()]
        return chosen == [option.letter for option in letters] or answer.upper() == gold
    given = read_labelled_value(answer)
    if wanted := read_labelled_value(gold[: 2 * LONGEST_ANSWER], in_gold=True):
        gold = normalise(wanted.text)
        if own := re.fullmatch(rf"\(?{wanted.letter}(?:[).:,]++| -(?= )|(?= \w)) ?(.+)", answer):
            return _match_value(answer, gold, close) if answer == gold else _match_value(own[1], gold, close)
        given = given or read_option(answer)
        if given and (answer != gold or not (given.text or answer.islower())):
            return given.letter == wanted.letter and (not given.text or _match_value(given.text, gold, close))
    elif given:
        return _match_value(given.letter if _GOLD_OPTION.fullmatch(gold) else given.text, gold, close)
    return _match_value(answer, gold, close)


def _match_value(answer: str, gold: str, close: Tolerance | None) -> bool:
    answer = normalise(answer)
    return bool(match_words(answer, gold[:LONGEST_ANSWER])) or _match(drop_tail(answer), gold, _Scope(close))


def real_value(text: str) -> Fraction | None:
    """Of normalised text that is one real number, or works out to one. Raises `worker.NoVerdict` as `compare` does."""
    number, expression = read_number(text), without_e_notation(text)
    if number is None and (text == "e" or is_constant(expression)) and not re.search(r"\d \d|,", text):
        number = worker.real_value(expression)
    if number is None or (isinstance(number, Decimal) and abs(number.adjusted()) > _LARGEST_EXPONENT):
        return None
    return Fraction(number)


def _match(answer: str, gold: str, scope: _Scope) -> bool:
    if answer == gold:
        return True
    deadline.check()
    answer, gold = ungroup(answer), ungroup(gold)
    if max(len(answer), len(gold)) > LONGEST_ANSWER or (answer.isdigit() and gold.isdigit() and not scope.close):
        return _match_as_numbers(answer, gold)
    if squeeze(answer) == squeeze(gold):
        return True
    if scope.depth > _DEEPEST or not answer or not gold:
        return False
    scope = scope._replace(depth=scope.depth + 1)
    if (verdict := _match_options(answer, gold, scope)) is not None:
        return verdict
    if (verdict := match_truth(answer, gold)) is not None:
        return verdict
    if (verdict := _match_parts(answer, gold, scope)) is not None:
        return verdict
    if (verdict := _match_regions(answer, gold, scope)) is not None:
        return verdict
    answer, gold = _ABOUT.sub("", _MEMBERSHIP.sub("", answer)), _MEMBERSHIP.sub("", gold)
    for structure in (
        _match_solutions,
        _match_collections,
        _match_equations,
        _match_matrices,
        _match_unions,
        _match_sequences,
        _match_colons,
    ):
        if (verdict := structure(answer, gold, scope)) is not None:
            return verdict
    return _match_quantities(answer, gold, scope)


def _match_as_numbers(answer: str, gold: str) -> bool:
    """The short way for two integers, and the only way for text too long to be anything but a number."""
    given, wanted = read_number(answer), read_number(gold)
    if given is None:
        given = read_number(split_unit(answer).value)
    if given is not None and wanted is None and len(gold) <= LONGEST_ANSWER and _CAN_BE_HUGE.search(gold):
        wanted = worker.integer_value(gold)
    return given is not None and given == wanted


def _match_options(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = read_option(answer), read_option(gold)
    if not (given and given.text) and not _GOLD_OPTION.fullmatch(gold):
        return None
    if not given or not wanted or given.letter != wanted.letter:
        return False
    return not wanted.text or _match(given.text, wanted.text, scope)


def _match_parts(answer: str, gold: str, scope: _Scope) -> bool | None:
    """A gold's semicolons part blanks or questions, whose order counts."""
    given, wanted = split_outside_brackets(answer, ";"), split_outside_brackets(gold, ";")
    if len(wanted) == 1 or read_solutions(gold):
        return None
    if len(given) == 1:
        named = read_solutions(answer)
        given, wanted = (
            named.rows[0] if named and len(named.rows) == 1 else read_collection(answer),
            read_collection(gold),
        )
        if _UNORDERED.search(answer):
            return False
    return _in_order(given, wanted, scope)


def _match_regions(answer: str, gold: str, scope: _Scope) -> bool | None:
    if not (INEQUALITY.search(answer) or INEQUALITY.search(gold)):
        return None
    given, wanted = read_region(answer), read_region(gold)
    if given is None or wanted is None:
        return False if connectives_conflict(answer, gold) else None
    if given.variable and wanted.variable and not same_name(given.variable, wanted.variable):
        return None  # "a < x" and "x > a" are for algebra.

    def match(first: Interval, second: Interval) -> bool:
        ends = [first.low, first.high], [second.low, second.high]
        return first.brackets == second.brackets and _in_order(*ends, scope)

    return _pair_up(given.intervals, wanted.intervals, match)


def _match_solutions(answer: str, gold: str, scope: _Scope) -> bool | None:
    """Values go by their names where both sides have them, and otherwise by their places."""
    given, wanted = read_solutions(answer), read_solutions(gold)
    if given and wanted:
        if set(given.names) != set(wanted.names):
            return False
        rows, gold_rows = given.ordered_as(wanted.names), wanted.rows
    elif wanted:
        members = read_collection(answer)
        bare = "=" not in answer and split_outside_brackets(answer, r",? and |,") == members and len(members) > 1
        rows, gold_rows = read_tuples(members) or ([members] if bare else []), wanted.rows
    elif given and (given.are_coordinates or len(given.rows) > 1):
        rows = given.ordered_as(sorted(given.names)) if given.are_coordinates else given.rows
        gold_rows = read_tuples(read_collection(gold)) or []
    else:
        return None
    if not rows or not gold_rows:
        return None
    return _pair_up(rows, gold_rows, lambda row, gold_row: _in_order(row, gold_row, scope))


def _match_collections(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = read_collection(answer), read_collection(gold)
    if given == [answer] and wanted == [gold]:
        return None
    unordered = _UNORDERED.search(answer)
    if " or " in answer and " or " not in gold and count_words(gold) and not re.search(r"\d", gold):
        return False  # "Or" lists the roots of an equation. Between words it is a hedge.
    if len(wanted) == 1 and len(given) > 1:
        if sequence := read_sequence(gold):
            # "x = 1, y = 2" is a tuple. A bare "1, 2" is not, because the gold may be an interval.
            names = _names(given)
            point = names and names == sorted(names) and sequence.brackets == "()"
            if not unordered and (point or len(given) > 2):
                return _in_order(given, sequence.items, scope)
        # "1/2 or 0.5" says one thing twice. Two values that are only close to the gold are a hedge.
        restated = len(split_outside_brackets(answer, "[,;]")) == 1
        return restated and all(_match(member, wanted[0], scope._replace(close=None)) for member in given)
    if _names(wanted) and not _names(given):
        # A set can give the roots x_1 and x_2, but it cannot say which value is m and which is n.
        one_variable = len({name.partition("_")[0] for name in _names(wanted)}) == 1
        return (one_variable or not unordered or " or " in gold) and _in_order(given, wanted, scope)
    return _in_any_order(given, wanted, scope)


def _names(members: list[str]) -> list[str]:
    """The variables of "x = 1, y = 2"; empty unless each member assigns to a different one."""
    names = [member.partition("=")[0].strip() for member in members if "=" in member]
    return names if len(set(names)) == len(members) else []


def _match_equations(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = read_chain(answer), read_chain(gold)
    if given.sides == [answer] and wanted.sides == [gold]:
        return None
    left = wanted.sides[0]
    if len(given.sides) == 1 or len(wanted.sides) == 1:
        if not given.states_value or (len(given.sides) > 1 and not reports_value(given)):
            return False
        if len(wanted.sides) > 1 and not (
            reports_value(wanted, in_gold=True) and (is_name(left) or wanted.states_value)
        ):
            return False
    elif not same_name(given.sides[0], left):
        if is_label(left) and is_label(given.sides[0]) and is_constant(wanted.value):
            return False
        if is_constant(left) and not same_operands(given.sides[0], left):
            return False
        # "2x = 10" states 10, so it is not also solved to meet the gold "x = 5".
        if not (given.states_value and is_constant(wanted.value) and (is_name(left) or is_constant(left))):
            answer, gold = " = ".join(given.sides), " = ".join(wanted.sides)
            return match_words(answer, gold) is None and worker.equivalent(answer, gold)
        if not _match(given.sides[0], left, scope):
            return False
    # "12 = 15" and "3 + 9 = 15" state nothing.
    numbers = [side for side in given.sides[:-1] if must_equal_the_value(side, given.value)]
    holds = (_match(side, given.value, scope) or _match(given.value, side, scope) for side in numbers)
    return _match(given.value, wanted.value, scope) and all(holds)


def _match_matrices(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = read_matrix(answer), read_matrix(gold)
    if given is None or wanted is None:
        return None
    return len(given) == len(wanted) and all(_in_order(*rows, scope) for rows in zip(given, wanted, strict=True))


def _match_unions(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = split_outside_brackets(answer, r"\\cup"), split_outside_brackets(gold, r"\\cup")
    return _in_any_order(given, wanted, scope) if len(given) == len(wanted) > 1 else None


def _match_sequences(answer: str, gold: str, scope: _Scope) -> bool | None:
    given, wanted = read_sequence(answer), read_sequence(gold)
    if given and wanted:
        # Only a pair can be an interval, whose brackets carry meaning.
        brackets_agree = given.brackets == wanted.brackets or len(wanted.items) > 2
        return brackets_agree and _in_order(given.items, wanted.items, scope)
    if given or wanted:
        other = gold if given else answer
        return None if INEQUALITY.search(other) or r"\cup" in other or r"\mathbb" in other else False
    return None


def _match_colons(answer: str, gold: str, scope: _Scope) -> bool | None:
    if (verdict := match_times(answer, gold)) is not None:
        return verdict
    given, wanted = split_outside_brackets(answer, ":"), split_outside_brackets(gold, ":")
    if max(len(given), len(wanted)) <= 2:
        return None
    verdict = match_proportions(given, wanted)
    return _in_order(given, wanted, scope) if verdict is None else verdict


def _in_order(given: list[str], wanted: list[str], scope: _Scope) -> bool:
    return len(given) == len(wanted) and all(_match(*pair, scope) for pair in zip(given, wanted, strict=True))


def _in_any_order(given: list[str], wanted: list[str], scope: _Scope) -> bool:
    return _pair_up(given, wanted, lambda member, other: _match(member, other, scope))


def _pair_up(given: list[_Member], wanted: list[_Member], match: Callable[[_Member, _Member], bool]) -> bool:
    """Whether each member has a partner of its own."""
    if len(given) != len(wanted):
        return False
    left = list(wanted)
    for member in given:
        partner = member if member in left else next((other for other in left if match(member, other)), None)
        if partner is None:
            return False
        left.remove(partner)
    return True


def _match_quantities(answer: str, gold: str, scope: _Scope) -> bool:
    given, wanted = split_unit(answer), split_unit(gold)
    if re.fullmatch("[a-z]", given.unit) and re.search(rf"(?<![\\A-Za-z]){given.unit}(?![A-Za-z])", wanted.value):
        # The gold has this letter as a variable. The brackets keep the amount: "1 + 2 m" is 3 m either way.
        given = Quantity(f"({given.value}) {given.unit}", "")
    if not units_agree(given.unit, wanted.unit):
        return False
    if scope.close and _is_close(given, wanted, scope.close):
        return True
    number = read_number(given.value)
    if PERCENT in (given.unit, wanted.unit) and given.unit != wanted.unit and number and -1 < number < 1:
        # A percent sign is a unit, which may be left out. Only a bare number below 1 is a share: 0.35 is 35%.
        percent = real_value(wanted.value) if wanted.unit == PERCENT else None
        return percent is not None and numbers_match(number, percent / 100)
    return _match_values(given.value, wanted.value)


def _is_close(given: Quantity, wanted: Quantity, close: Tolerance) -> bool:
    """35% is 35 or 0.35, but never the integer 0."""
    value, target = real_value(_ROUGHLY.sub("", given.value)), real_value(wanted.value)
    if value is None or target is None:
        return False
    return close(value, target) or (given.unit == PERCENT and not is_integer(target) and close(value / 100, target))


def _match_values(answer: str, gold: str) -> bool:
    given, wanted = read_number(answer), read_number(gold)
    if given is not None and wanted is not None:
        return numbers_match(given, wanted)
    if squeeze(answer) == squeeze(gold):
        return True
    if (verdict := match_words(answer, gold)) is not None:
        return verdict
    # The LaTeX parser adds up numbers that stand side by side.
    if re.search(r"\d \d", answer):
        return False
    if given is not None and is_integer(given):
        # The gold is evaluated once, however many integers are tried against it.
        return given == worker.integer_value(gold)
    if wanted is not None:
        gold = without_e_notation(gold)
    if given is not None:
        answer = without_e_notation(answer)
    return worker.equivalent(answer, gold)
