"""Read each number of a text as a value, whether it is in digits, LaTeX, English or Chinese."""

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from math import factorial
from typing import NamedTuple

from clpo_trl._grading.wording import NUMBER_WORDS
from clpo_trl._text import in_plain_digits, without_thousands

_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fifth": 5, "eighth": 8, "ninth": 9, "twelfth": 12}
_ORDINALS |= {
    re.sub("y$", "ie", word) + "th": value
    for word, value in (NUMBER_WORDS | _SCALES).items()
    if value not in _ORDINALS.values()
}
_MULTIPLES = {"twice": 2, "double": 2, "thrice": 3, "triple": 3, "quadruple": 4}
_HAN = dict(zip("零一二三四五六七八九〇两", [*range(10), 0, 2], strict=True))
_ALL_SCALES = _SCALES | {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8, "k": 1000}
_VALUES = NUMBER_WORDS | _ORDINALS | _MULTIPLES | _HAN | {"a": 1, "an": 1, "half": 2, "halve": 2, "quarter": 4, "半": 2}


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=len, reverse=True))})"


_DIGITS = r"(?:\d{1,300}(?:\.\d{1,300})?|(?<![\w.)}])\.\d{1,300})"
_UNIT, _TEN, _SCALE = _any([*NUMBER_WORDS][1:10]), _any([*NUMBER_WORDS][20:]), _any(_SCALES)
_UNDER_100 = rf"(?:{_TEN}[- ]{_UNIT}|{_any(NUMBER_WORDS)})\b"
_SCALED = rf"{_SCALE}\b(?:(?: and)?[- ]{_UNDER_100}(?!-digit))?"
_ENGLISH = (
    rf"\b(?:{_UNDER_100}|{_SCALED})(?:[- ]{_SCALED}){{0,9}}"
    rf"(?: point(?: {_UNDER_100}){{1,9}}(?: {_SCALE}\b)?)?"
)
_HAN_DIGIT, _HAN_SCALE = _any(_HAN), "(?:[十百万亿]|千(?![米克瓦]))"
_CHINESE = rf"(?!一[共些样起直定般])(?:{_HAN_DIGIT}|{_HAN_SCALE}){{1,30}}(?:点{_HAN_DIGIT}{{1,9}}(?![十刻]))?"
_PLAIN = rf"(?:{_DIGITS}(?:k\b|(?: ?(?:{_SCALE}\b|{_HAN_SCALE})){{0,2}})|{_ENGLISH}|{_CHINESE})"
_ORDINAL = rf"\b(?:{_TEN}-)?{_any(_ORDINALS)}"
_PART = rf"(?:\b(?:half|halve|quarter|(?!first|second){_ORDINAL})[sd]?\b|半(?![径轴圆]))"
_NUMBER = re.compile(
    rf"(?:(?P<whole>{_PLAIN})(?: and | |又|个(?=半))(?=\d+/|(?:an?|{_UNIT})[- ]{_PART}|\w{{1,3}}分之|半))?"
    rf"(?:(?P<top>{_DIGITS}) ?/ ?(?P<bottom>{_DIGITS})|(?P<bottom_zh>{_PLAIN})分之(?P<top_zh>{_PLAIN})"
    rf"|(?!{_ORDINAL}\b)(?:(?P<top_en>\ban?|{_ENGLISH})[- ]|一?(?=hal[fv]|半))(?P<bottom_en>{_PART}))"
    rf"(?: (?:of )?(?:an? )?(?P<scale>{_SCALE})\b)?"
    rf"|(?P<word>{_ORDINAL}|\b{_any(_MULTIPLES)})(?:(?<=e)[sd])?\b"
    rf"|(?P<plain>{_PLAIN})(?:(?: ?(?:\\times|\\cdot|[×x*]) ?10 ?\^\{{?|e)(?P<tens>-?\d\d?)\b)?"
)
_AND_A_HALF = re.compile(rf"\b(?:(\d{{1,9}}|{_UNDER_100})|an?) ([a-z]+) and a half\b")
_POWER = re.compile(r" ?\^ ?(?:(\d\d?)\b|\{ ?(\d\d?) ?\})")
_HUNDREDTHS = re.compile(r"[ $-]{0,2}(?:\\?%|per ?cent|cents?\b|¢)")


class Quantity(NamedTuple):
    value: Fraction
    """Without its sign: in prose a dash is as often a subtraction."""
    readings: set[Fraction]
    """All that it may stand for: 50% is 50 or 1/2, and the 2 of 2^5 is 2 or 32."""
    pieces: set[Fraction]
    """What it is made of: 3 and 4 for three quarters."""
    spelling: str
    before: str
    after: str

    @property
    def in_digits(self) -> bool:
        return any(map(str.isdecimal, self.spelling))

    @property
    def is_cardinal(self) -> bool:
        """In digits, or in English words that count. "Second", "half" and 一 have other uses."""
        return self.in_digits or not NUMBER_WORDS.keys().isdisjoint(re.split("[- ]", self.spelling))


@lru_cache(maxsize=16)  # Each check reads the same few texts.
def quantities(text: str) -> tuple[Quantity, ...]:
    text = _plain(text)
    return tuple(_quantity(found, text) for found in _NUMBER.finditer(text))


def _plain(text: str) -> str:
    text = in_plain_digits(without_thousands(text)).lower()
    text = re.sub(r"(?<=\d)\{(\d+)\}|(?<=\d) (\d{3})(?![\d/])(?<=000)", r"\1\2", text)  # 202{3} and 12 000
    text = re.sub(r"(?<=\d):00\b", "", text)
    text = _AND_A_HALF.sub(lambda found: f"{found[1] or 'one'} and a half {found[2]}", text)
    return " ".join(re.sub(r"(?<=[^\x00-\x7f])(?=[a-z])|(?<=[a-z])(?=[\u3400-\u9fff])", " ", text).split())


def _quantity(found: re.Match[str], text: str) -> Quantity:
    if spelled := found["plain"] or found["word"]:
        value, pieces = _value(spelled), set()
        if found["tens"]:
            value, pieces = value * Fraction(10) ** int(found["tens"]), {value, Fraction(abs(int(found["tens"])))}
        elif (scaled := re.fullmatch(rf"(.+?) ?({_SCALE}|[k万亿])", spelled)) and (count := _value(scaled[1])):
            pieces = {count} if scaled[2] == "k" else {count, value / count}  # k may be a variable
    else:
        top = _value(found["top"] or found["top_zh"] or found["top_en"] or "one")
        bottom = _value(found["bottom"] or found["bottom_zh"] or re.sub(r"[sd](?<!third)\Z", "", found["bottom_en"]))
        whole = _value(found["whole"] or "")
        value = (whole + top / (bottom or 1)) * _SCALES.get(found["scale"], 1)
        pieces = {top, bottom} | ({whole, top / (bottom or 1)} if whole else set())
    start, end = found.span()
    before, after, readings = text[max(0, start - 160) : start], text[end : end + 80], {value}
    if before.endswith("^") and re.fullmatch(r"\d\d+", found[0]):  # TeX raises only the first digit
        pieces = {Fraction(found[0][0]), Fraction(found[0][1:])}
    if _HUNDREDTHS.match(after):
        readings.add(value / 100)
    elif found[0].endswith("k"):  # a thousand, or a variable
        readings.add(value / 1000)
    elif power := _POWER.match(after):
        readings.add(value ** int(power[1] or power[2]))
    elif after.startswith("!") and value in range(13):
        readings.add(Fraction(factorial(int(value))))
    return Quantity(value, readings, pieces, found[0], before, after)


def _value(spelled: str) -> Fraction:
    """A scale multiplies all that stands before it and is smaller, in English as in Chinese."""
    terms: list[Fraction] = []
    words, place = re.findall(r"[\d.]+|[a-z]+|\w", spelled), Fraction(1)
    if re.fullmatch(f"{_HAN_DIGIT}{{3,}}", spelled):  # a year, digit by digit
        words = ["".join(str(_HAN[word]) for word in words)]
    elif re.search(f"[百千万]{_HAN_DIGIT}\\Z", spelled):  # 三百五 is 350
        words[-1] = str(_HAN[words[-1]] * _ALL_SCALES[words[-2]] // 10)
    for word in words:
        if scale := _ALL_SCALES.get(word):
            larger = [term for term in terms if term >= scale and not (word.isascii() and len(terms) == 1)]
            terms = [*larger, (sum(terms[len(larger) :]) or Fraction(1)) * scale]
        elif word in ("point", "点"):
            place = Fraction(1, 10)
        elif word[-1].isdecimal():
            terms.append(Fraction(word))
        else:
            terms.append(_VALUES.get(word, 0) * place)
            place /= 10 if place < 1 else 1
    return sum(terms, Fraction())
