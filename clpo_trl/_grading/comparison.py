"""Compare an answer with a gold. Structure, units and plain numbers are settled here, and algebra in the worker.

An answer denotes one value, which is chosen without looking at the gold. A rule that tries a second reading when the
first fails lets one completion win for two golds, and nesting multiplies that.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from clpo_trl._grading import worker
from clpo_trl._grading.choices import OR, read_labelled_gold, read_letters, read_option
from clpo_trl._grading.declarations import LONGEST_ANSWER
from clpo_trl._grading.equations import (
    checkable,
    is_label,
    name_key,
    read_solutions,
    read_tuples,
    reports_value,
    same_operands,
    split_quantifier,
)
from clpo_trl._grading.intervals import read_region
from clpo_trl._grading.normalisation import normalise, squeeze
from clpo_trl._grading.numerals import (
    is_integer,
    is_rounding,
    match_times,
    numbers_match,
    read_number,
    ungroup,
    without_e_notation,
)
from clpo_trl._grading.sentences import drop_tail
from clpo_trl._grading.structures import (
    INEQUALITY,
    is_constant,
    is_name,
    read_chain,
    read_collection,
    read_matrix,
    read_parts,
    read_sequence,
    split_outside_brackets,
)
from clpo_trl._grading.units import PERCENT, Quantity, split_unit, units_agree, without_any_unit
from clpo_trl._grading.wording import count_words, match_truth, match_words

# Far beyond any gold, and small enough that 1e9999999 is never written out.
_LARGEST_EXPONENT = 400

Tolerance = Callable[[Fraction, Fraction], bool]
"""Whether an answer's value is close enough to the gold's."""

_PREAMBLE = re.compile(
    r"^(?:(?:[a-zA-Z]|\([a-z, ]++\)) ?\\in(?![a-z])"
    r"|\\approx|approximately|about|exactly|=|(?:\\sim(?:eq)?|~|roughly)(?= ?\d)) ?"
)
_GOLD_OPTION = re.compile(r"\( ?[A-Ja-j] ?\)|[A-J]")
_UNORDERED = re.compile(r"\bor\b|或|^\\?\{")
_CAN_BE_HUGE = re.compile(r"[!^]|\\binom")


def compare(answer: str, gold: str, close: Tolerance | None = None) -> bool:
    """Whether an extracted answer has the gold's value. Raises `worker.NoVerdict` if the worker times out or fails.

    If the gold is one real number, an answer that is `close` to it matches too, whatever its unit.
    """
    with worker.one_deadline(), contextlib.suppress(RecursionError):  # No real answer is nested so deep.
        if OR in gold and normalise(answer) == normalise(gold):
            return True
        return any(_match_whole(answer, normalise(spelling), close) for spelling in gold.split(OR))
    return False


def _match_whole(answer: str, gold: str, close: Tolerance | None) -> bool:
    """A whole answer such as "(C) 42" names one option twice, and the gold may name it in either way."""
    close = close if close and real_value(gold) is not None else None
    answer = normalise(without_any_unit(answer) if close else answer)
    if answer == gold or len(answer) > LONGEST_ANSWER:
        return _match(answer, gold)
    head = gold[:LONGEST_ANSWER]
    if not re.search(r";|\b[a-j]\b", head) and (letters := read_letters(head)) and not any(its.text for its in letters):
        chosen = [option.letter for option in read_letters(answer) or ()]
        return chosen == [option.letter for option in letters] or answer.upper() == gold
    given = read_option(answer)
    if wanted := read_labelled_gold(head):
        letter, gold = wanted.letter, normalise(wanted.text)
        if own := re.fullmatch(rf"\(?{letter}(?:[).:,]++| -(?= )|(?= \w)) ?(.+)|(.+) \({letter}\)", answer):
            return answer == gold or _match_value(own[1] or own[2], gold)
        if given and (answer != gold or (len(gold) == 1 and gold.isupper())):
            return given.letter == letter and (not given.text or _match_value(given.text, gold))
    elif given and given.text and not _GOLD_OPTION.fullmatch(gold):
        answer = given.text
    return _match_value(answer, gold, close)


def _match_value(answer: str, gold: str, close: Tolerance | None = None) -> bool:
    (answer, domain), (gold, gold_domain) = split_quantifier(normalise(answer)), split_quantifier(gold)
    if match_words(answer, gold[:LONGEST_ANSWER]):
        return True
    answer = drop_tail(answer)
    if close and _is_close(value := read_chain(_PREAMBLE.sub("", answer)).value, gold, close):
        gold = value  # What is left to see is that the answer states it.
    return len({domain, gold_domain} - {None}) <= 1 and _match(answer, gold)


def real_value(text: str) -> Fraction | None:
    """Of normalised text that is one real number, or works out to one. Raises `worker.NoVerdict` as `compare` does."""
    number, expression = read_number(text), without_e_notation(text)
    if number is None and (text == "e" or is_constant(expression)) and not re.search(r"\d \d|[,:]", text):
        number = worker.value("real_value", expression)
    if number is None or (isinstance(number, Decimal) and abs(number.adjusted()) > _LARGEST_EXPONENT):
        return None
    return Fraction(number)


def _match(answer: str, gold: str) -> bool:
    if answer == gold or not answer or not gold:
        return answer == gold != ""
    if budget := worker.current_budget.get():
        budget.check()
    answer, gold = ungroup(answer), ungroup(gold)
    if max(len(answer), len(gold)) > LONGEST_ANSWER or (answer.isdigit() and gold.isdigit()):
        return _match_as_numbers(answer, gold)
    if squeeze(answer) == squeeze(gold):
        return True
    for rule in (_match_options, match_truth, _match_solutions, _match_parts, _match_regions):
        if (verdict := rule(answer, gold)) is not None:
            return verdict
    if _PREAMBLE.match(answer) or _PREAMBLE.match(gold):
        return _match(_PREAMBLE.sub("", answer), _PREAMBLE.sub("", gold))
    for rule in (_match_collections, _match_equations, _match_sequences, match_times, _match_ratios):
        if (verdict := rule(answer, gold)) is not None:
            return verdict
    return _match_quantities(answer, gold)


def _match_as_numbers(answer: str, gold: str) -> bool:
    """The short way for two integers, and the only way for text too long to be anything but a number."""
    given, wanted = read_number(split_unit(answer).value), read_number(gold)
    if given is not None and wanted is None and len(gold) <= LONGEST_ANSWER and _CAN_BE_HUGE.search(gold):
        wanted = worker.value("integer_value", gold)
    return given is not None and given == wanted


def _match_options(answer: str, gold: str) -> bool | None:
    given = read_option(answer)
    if not (given and given.text) and not _GOLD_OPTION.fullmatch(gold):
        return None
    return given is not None and given.letter == gold.strip("( )").upper()


def _match_parts(answer: str, gold: str) -> bool | None:
    """A gold's blanks or questions are answered in their order."""
    given, wanted = read_parts(answer), read_parts(gold)
    if len(wanted) > 1 and len(given) == 1:
        return not _UNORDERED.search(answer) and _in_order(read_collection(answer), read_collection("; ".join(wanted)))
    return _in_order(given, wanted) if len(wanted) > 1 else None


def _match_regions(answer: str, gold: str) -> bool | None:
    if not (INEQUALITY.search(answer) or INEQUALITY.search(gold)):
        return None
    given, wanted = read_region(answer), read_region(gold)
    if not (given and wanted) or len({name_key(its.variable) for its in given + wanted} - {""}) > 1:
        return None  # "a < x" and "x > a" are for algebra.
    return _pair_up(given, wanted, lambda a, b: a.brackets == b.brackets and _in_order(a.ends, b.ends))


def _match_solutions(answer: str, gold: str) -> bool | None:
    """Values go by their names where both sides have them, and otherwise by their places."""
    given, wanted = read_solutions(answer), read_solutions(gold)
    if given and wanted:
        return _pair_up(given, wanted, lambda a, b: a.keys() == b.keys() and all(_match(a[x], b[x]) for x in b))
    if not (named := given or wanted):
        return None
    bare = gold if given else answer
    members = read_collection(_PREAMBLE.sub("", bare))
    # The entries of each tuple. A bare list is one tuple.
    rows = read_tuples(members) or ([] if "=" in bare or _UNORDERED.search(bare) else [members])
    # A set or a list can give the roots x_1 and x_2 in any order, but not m and n.
    in_order = rows and (answer[0] == "(" or re.search("^[(]|;|=", gold))
    if len({name.partition("_")[0] for name in named[0]}) == 1 and not in_order:
        return None
    values = [list(solution.values()) for solution in named]
    return _pair_up(values, rows, _in_order) if given else _pair_up(rows, values, _in_order)


def _match_collections(answer: str, gold: str) -> bool | None:
    given, wanted = read_collection(answer), read_collection(gold)
    if given == [answer] and wanted == [gold]:
        return None
    if len(wanted) == 1 and len(given) > 1:
        # A bare "1, 2" is no tuple, because the gold may be an interval.
        if (sequence := read_sequence(gold)) and len(given) > 2 and not _UNORDERED.search(answer):
            return _in_order(given, sequence.items)
        # "1/2 or 50%" says one thing twice.
        rest = [its for its in given if not _match(its, wanted[0])]
        same = rest != given and all("%" in its and _match(wanted[0], its) for its in rest)
        return same and len(split_outside_brackets(answer, "[,;]")) == 1
    # "Or" lists the roots of an equation. Between words or conditions it says less than "and".
    if (" or " in answer) != (" or " in gold) and (INEQUALITY.search(gold) or all(map(count_words, wanted))):
        return False
    return _pair_up(given, wanted, _match)


def _match_equations(answer: str, gold: str) -> bool | None:
    given, wanted = read_chain(answer), read_chain(gold)
    if given.sides == [answer] and wanted.sides == [gold]:
        return None
    left = wanted.sides[0]
    if len(given.sides) == 1 or len(wanted.sides) == 1:
        if not given.states_value or (len(given.sides) > 1 and not reports_value(given.sides)):
            return False
        if len(wanted.sides) > 1 and not (reports_value(wanted.sides) and (is_name(left) or wanted.states_value)):
            return False
    elif name_key(given.sides[0]) != name_key(left):
        if is_label(left) and is_label(given.sides[0]) and is_constant(wanted.value):
            return False
        if is_constant(left) and not same_operands(given.sides[0], left):
            return False
        # "2x = 10" is not solved to meet the gold "x = 5".
        if not (given.states_value and is_constant(wanted.value) and (is_name(left) or is_constant(left))):
            answer, gold = " = ".join(given.sides), " = ".join(wanted.sides)
            return match_words(answer, gold) is None and worker.equivalent(answer, gold)
        if not _match(given.sides[0], left):
            return False
    # "12 = 15" and "3 + 9 = 15" state nothing.
    numbers = filter(None, (checkable(side, given.value) for side in given.sides[:-1]))
    holds = (_match(side, given.value) or _match(given.value, side) for side in numbers)
    return _match(given.value, wanted.value) and all(holds)


def _match_sequences(answer: str, gold: str) -> bool | None:
    if (rows := read_matrix(answer)) and (gold_rows := read_matrix(gold)):
        return len(rows) == len(gold_rows) and all(map(_in_order, rows, gold_rows))
    parts, gold_parts = split_outside_brackets(answer, r"\\cup"), split_outside_brackets(gold, r"\\cup")
    if len(parts) == len(gold_parts) > 1:
        return _pair_up(parts, gold_parts, _match)
    given, wanted = read_sequence(answer), read_sequence(gold)
    if given and wanted:
        # Only a pair can be an interval, whose brackets carry meaning.
        brackets_agree = given.brackets == wanted.brackets or len(wanted.items) > 2
        return brackets_agree and _in_order(given.items, wanted.items)
    may_be_region = re.search(rf"{INEQUALITY.pattern}|\\cup|\\mathbb", gold if given else answer)
    return False if (given or wanted) and not may_be_region else None


def _match_ratios(answer: str, gold: str) -> bool | None:
    """The LaTeX parser would take 1:2:3 for 1:3:2."""
    given, wanted = split_outside_brackets(answer, ":"), split_outside_brackets(gold, ":")
    if max(len(given), len(wanted)) <= 2:
        return None
    ours, theirs = ([real_value(term) or 0 for term in terms] for terms in (given, wanted))
    if all(ours + theirs):
        return [term / ours[0] for term in ours] == [term / theirs[0] for term in theirs]
    return _in_order(given, wanted)


def _in_order(given: Sequence[str], wanted: Sequence[str]) -> bool:
    return len(given) == len(wanted) and all(map(_match, given, wanted))


def _pair_up(given: list[Any], wanted: list[Any], match: Callable[..., bool]) -> bool:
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


def _match_quantities(answer: str, gold: str) -> bool:
    given, wanted = split_unit(answer), split_unit(gold)
    if re.fullmatch("[a-z]", given.unit) and re.search(rf"(?<![\\A-Za-z]){given.unit}(?![A-Za-z])", wanted.value):
        # The gold has this letter as a variable. The brackets keep the amount: "1 + 2 m" is 3 m either way.
        given = Quantity(f"({given.value}) {given.unit}", "")
    if not units_agree(given.unit, wanted.unit):
        return False
    number = read_number(given.value)
    if PERCENT in (given.unit, wanted.unit) and given.unit != wanted.unit and number and -1 < number < 1:
        # A percent sign is a unit, which may be left out. Only a bare number below 1 is a share: 0.35 is 35%.
        percent = real_value(wanted.value) if wanted.unit == PERCENT else None
        return percent is not None and numbers_match(number, percent / 100)
    return _match_values(given.value, wanted.value)


def _is_close(answer: str, gold: str, close: Tolerance) -> bool:
    """To a benchmark, 35% is 35 or 0.35, but never the integer 0."""
    given = split_unit(answer)
    value, target = real_value(ungroup(given.value)), real_value(gold)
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
        return given == worker.value("integer_value", gold)
    number, other = (wanted, answer) if given is None else (given, gold)
    if number is None:
        return worker.equivalent(answer, gold)
    if not is_integer(number) and is_rounding(number, real_value(other)):
        return True
    return worker.equivalent(without_e_notation(answer), without_e_notation(gold))
