"""Whether a word problem's numbers are still related in the same way, going by cue words. English only.

A rule needs a listed word in one of the texts, so it misses a change that is said in other words.
"""

import re
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from clpo_trl._rewriting.numbers import DIGITS
from clpo_trl._text import without_thousands


def _any_of(words: str) -> re.Pattern[str]:
    """Each word is a pattern, in which `_` is a space."""
    return re.compile(rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b")


_NUMBER = re.compile(DIGITS)
_SENTENCE_END = re.compile(r"[?!;]|(?<!\bmr)(?<!\bms)(?<!\bmrs)\.(?!\d)")
_CLAUSE_END = re.compile(r"[,:]|\b(?:and|but|then|if|so|when|which|while)\b")
_QUESTION_START = _any_of("how what find calculate compute determine")

_EACH = _any_of(r"each(?!_other) every per apiece")
_OTHER_RATE = _any_of(
    r"an?_(?:second|minute|hour|day|night|week|month|year|time|piece) (?:hour|dai|week|month|year)ly equal(?:ly)? "
    r"evenly (?:group|team|row|stack|pile|pack|bag|set|case|box|bunch)e?s_of_\d+ (?:one|1|single) "
    r"(?:a|an)_[a-z]+_(?:costs|has|holds|takes|weighs|contains|needs) can_(?:hold|contain|fit)"
)

_MORE = _any_of("more greater larger bigger longer taller higher older heavier farther further faster")
_LESS = _any_of("fewer less smaller shorter lower younger lighter slower")
_THAN = re.compile(r"\bthan (?:(?:the|an?|on|in|at|his|her|their|mrs?\.|ms\.|does|did) )*([a-z]+)")
_GAP = _any_of(r"extra additional difference exceeds? than")
_MULTIPLE = _any_of("as_many as_much")
_SHORTFALL = _any_of(r"left(?:over)? remain\w* still needs? short unused not n't")
_WHOLE = _any_of("total in_all altogether together")

_AT_FIRST = _any_of(
    r"original(?:ly)? initial(?:ly)? at_first before (?:start(?:s|ed)?|begin(?:s|ning)?|began)(?!_\w+ing)"
)
_AT_LAST = _any_of(r"now left remain(?:s|ed|ing)? end(?:s|ed)?")

_MEASURE = _any_of("how_(?:fast|far|long|old)")
_UNKNOWNS = (_AT_FIRST, *map(_any_of, ("gives? gave given", "sells? sold", "buys? bought", "loses? lost")))
_KIND = re.compile(r"how many ([a-z]+)(?<!s) [a-z]+s\b")
_REST = _any_of("the_rest the_others the_remaining")

_VERBS = {
    "gain": _any_of(
        r"add(?:s|ed)? buys? bought gets? (?<!has_)(?<!have_)(?<!already_)got makes? made "
        r"receive[sd]? finds? found wins? won earn(?:s|ed)? pick(?:s|ed)? "
        r"collect(?:s|ed)? score[sd]? join(?:s|ed)? arrive[sd]?"
    ),
    "loss": _any_of(
        r"loses? lost spends? spent eats? ate remove[sd]? delete[sd]? spill(?:s|ed)? breaks? broke away "
        r"(?:throws?|threw|pours?|poured|takes?|took)_out"
    ),
    "gift": _any_of("gives? gave"),
    "state": _any_of(r"(?:has|have|had|owns?|there_(?:is|are|was|were))_(?:only_|a_total_of_)?\$?\d+ originally"),
}
_GIVER = re.compile(
    r"\b([a-z]+) (?:gives?|gave)\b|\b(?:gets?|got|receive[sd]?) [^,.]*?\bfrom (?:(?:his|her|their) )?([a-z]+)"
)
_TAKER = re.compile(r"\b(?:gives?|gave) (?:([a-z]+) \$?\d|[^,.]*?\bto (?:(?:his|her|their|the) )?([a-z]+))")
_NO_NAME = _any_of("he she it they him her them his their the an? and then but also only away out some another that")


class _Problem(NamedTuple):
    text: str
    story: list[str]
    """The sentences before the question."""
    asked: str
    clauses: dict[Decimal, str]
    """Where each number stands, in the text's order. A number that is stated twice is left out."""


def changes_relations(question: str, rewrite: str) -> bool:
    checks = (
        *(_turns_a_comparison, _asks_for_the_whole, _asks_for_another_measure),
        *(_states_the_unknown, _swaps_first_and_last, _turns_a_change),
    )
    either_way = (_drops_a_rate, _loses_a_comparison, _drops_a_gap, _turns_a_gift)
    before, after = _parse(question), _parse(rewrite)
    return any(check(before, after) or (check in either_way and check(after, before)) for check in checks + either_way)


def _drops_a_rate(one: _Problem, other: _Problem) -> bool:
    """Whether one text has "6 in each box", and the other a plain amount."""
    for number in _rates(one):
        sentences = [sentence for sentence in (*other.story, other.asked) if number in _numbers(sentence)]
        if sentences and not any(cue.search(s) for s in sentences for cue in (_EACH, _OTHER_RATE)):
            return True
    return False


def _turns_a_comparison(before: _Problem, after: _Problem) -> bool:
    """Whether just one of its direction and its side changed. "Al has more than Bo" is "Bo has fewer than Al"."""
    old, new = _comparison(before), _comparison(after)
    if old is None or new is None:
        return False
    same_direction, same_side = old[0] == new[0], old[1] == new[1]
    other_side = not same_side and all(_has(side, before.text) and _has(side, after.text) for side in (old[1], new[1]))
    return other_side if same_direction else same_side


def _loses_a_comparison(one: _Problem, other: _Problem) -> bool:
    """Whether one text has "4 more than Bo", and the other compares nothing."""
    compares = any(_THAN.search(clause.partition(str(number))[2]) for number, clause in one.clauses.items())
    return compares and not any(cue.search(other.text) for cue in (_GAP, _MULTIPLE))


def _drops_a_gap(one: _Problem, other: _Problem) -> bool:
    """Whether one text asks "how many more", and the other for a plain amount."""
    gaps = [any(cue.search(problem.asked) for cue in (_MORE, _LESS, _GAP, _MULTIPLE)) for problem in (one, other)]
    return gaps == [True, False] and bool(other.asked) and not _SHORTFALL.search(other.asked)


def _asks_for_the_whole(before: _Problem, after: _Problem) -> bool:
    """Whether a total that was given is now what is asked for."""
    old, new = ((_states(_WHOLE, problem), bool(_WHOLE.search(problem.asked))) for problem in (before, after))
    return old == (True, False) and new == (False, True) and not _rates(before)


def _asks_for_another_measure(before: _Problem, after: _Problem) -> bool:
    old, new = (_MEASURE.match(problem.asked) for problem in (before, after))
    return bool(old and new and old[0] != new[0])


def _states_the_unknown(before: _Problem, after: _Problem) -> bool:
    """Whether what is asked for has gained a number: "how many did he sell" after "he sold 9"."""
    if _WHOLE.search(before.asked):  # a sum's parts may well be told with its verb
        return False
    cues = [cue for cue in _UNKNOWNS if cue.search(before.asked)]
    if (kind := _KIND.match(before.asked)) and _REST.search(before.text):
        cues.append(re.compile(rf"\d {kind[1]}\b"))
    return any(_states(cue, after) and not _states(cue, before) for cue in cues)


def _swaps_first_and_last(before: _Problem, after: _Problem) -> bool:
    """Whether the amount at the start became the one at the end, or the reverse: as asked for, or as stated."""
    if before.asked and after.asked and (_moment(before.asked) == "first") != (_moment(after.asked) == "first"):
        return True
    for place, (number, clause) in enumerate(before.clauses.items()):
        opens = place == 0 and _verb(clause) == "state"
        old, new = _moment(clause) or ("first" if opens else None), _moment(after.clauses.get(number, ""))
        if old and new and old != new:
            return True
    return False


def _turns_a_change(before: _Problem, after: _Problem) -> bool:
    """Whether a gain became a loss, or a change became what someone has, or the reverse."""
    for place, (number, clause) in enumerate(before.clauses.items()):
        verbs = {_verb(clause), _verb(after.clauses.get(number, ""))}
        # A story may open with "Al bought 9" or "Al has 9".
        opens = place == 0 and "loss" not in verbs and not _MORE.search(clause)
        if verbs == {"gain", "loss"} or ("state" in verbs and verbs & {"gain", "loss", "gift"} and not opens):
            return True
    return False


def _turns_a_gift(one: _Problem, other: _Problem) -> bool:
    """Whether someone who only gives in one text only takes in the other."""
    (gave, took), (gives, takes) = ((_names(_GIVER, p.text), _names(_TAKER, p.text)) for p in (one, other))
    return bool((gave - took) & (takes - gives))


def _parse(text: str) -> _Problem:
    text = " ".join(without_thousands(text.lower()).split())
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
    asked = ""
    if sentences and (start := _QUESTION_START.search(sentences[-1])):
        sentences[-1], asked = sentences[-1][: start.start()], sentences[-1][start.start() :]
    places = defaultdict(list)
    for clause in _clauses([*sentences, asked]):
        # "Al takes 4 of the 9": the words before the first number are not the second's.
        start_at = 0
        for match in _NUMBER.finditer(clause):
            places[Decimal(match[0])].append(clause[start_at:])
            start_at = match.end()
    return _Problem(text, sentences, asked, {number: its[0] for number, its in places.items() if len(its) == 1})


def _clauses(sentences: list[str]) -> list[str]:
    return [clause for sentence in sentences for clause in _CLAUSE_END.split(sentence)]


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(number) for number in _NUMBER.findall(text)]


def _states(cue: re.Pattern[str], problem: _Problem) -> bool:
    """Whether a clause of the story has the cue and a number."""
    return any(cue.search(clause) and _NUMBER.search(clause) for clause in _clauses(problem.story))


def _rates(problem: _Problem) -> set[Decimal]:
    """The number that goes with an "each": the next in its clause, else the last before it."""
    rates = set()
    for clause in _clauses(problem.story):
        if each := _EACH.search(clause):
            # In "each of 6 boxes", 6 is no rate.
            rest = "" if clause[each.end() :].startswith(" of ") else clause[each.end() :]
            rates.update(_numbers(rest)[:1] or _numbers(clause[: each.start()])[-1:])
    return rates


def _comparison(problem: _Problem) -> tuple[bool, str] | None:
    """Whether the text's only comparison is upwards, and the word after its "than"."""
    found = [(sentence, than) for sentence in (*problem.story, problem.asked) for than in _THAN.finditer(sentence)]
    if len(found) != 1:
        return None
    sentence, than = found[0]
    more, less = (bool(cue.search(sentence[: than.start()])) for cue in (_MORE, _LESS))
    return (more, than[1]) if more != less else None


def _moment(text: str) -> str | None:
    first, last = bool(_AT_FIRST.search(text)), bool(_AT_LAST.search(text))
    return None if first == last else "first" if first else "last"


def _verb(clause: str) -> str | None:
    kinds = {kind for kind, cue in _VERBS.items() if cue.search(clause)}
    if kinds == {"gift", "loss"}:
        return "loss"
    return kinds.pop() if len(kinds) == 1 else None


def _names(cue: re.Pattern[str], text: str) -> set[str]:
    return {name for names in cue.findall(text) for name in names if name and not _NO_NAME.match(name)}


def _has(word: str, text: str) -> bool:
    return not _NO_NAME.match(word) and word in re.findall(r"[a-z]+", text)
