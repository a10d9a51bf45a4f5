"""Split a quantity into its value and its unit, and tell whether two units can be the same."""

import re
from typing import NamedTuple

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.wording import HEDGE, NUMBER_WORDS, QUALIFIER, count_words, is_word

PERCENT = "%"

# Each unit's symbol, then its other spellings.
_SPELLINGS = """
    % percent percentage pct; / per; sq; cu; ° degree deg 度; rad radian;
    $ dollar usd 美元; € euro; ¥ yuan 元; £; cent;
    nm; mm millimeter millimetre 毫米; cm centimeter centimetre 厘米; dm; m meter metre 米;
    km kilometer kilometre 千米 公里; in inch inches; ft foot feet; yd yard; mi mile;
    mg milligram; g gram 克; kg kilogram 千克; lb pound; oz ounce;
    ml milliliter millilitre; l liter litre 升; cc; tsp; tbsp;
    ms; s sec second 秒; min minute 分钟; h hr hour 小时; day; week; month; year;
    mi/h mph; km/h kph kmh; hz hertz; rpm; fps; bpm; mpg; dpi; ppm; px;
    n newton; j joule; ev; w watt; hp; v volt; pa pascal; psi; mol; db; k kelvin; c celsius; f fahrenheit
"""
_PREFIXES = {"k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta"}
_PREFIXES |= {"Ki": "kibi", "Mi": "mebi", "Gi": "gibi", "Ti": "tebi"}
_BASES = {"B": "byte", "b": "bit", "bit": "bit", "Bps": "byte/s", "bps": "bit/s"}
_BASES |= {"Hz": "hertz", "W": "watt", "Wh": "watthour", "V": "volt", "J": "joule", "Pa": "pascal", "eV": "ev"}
# Here case counts: a MB is eight Mb, and a MW is no mW.
_SYMBOLS = {
    **{prefix + base: scale + name for prefix, scale in _PREFIXES.items() for base, name in _BASES.items()},
    **{"bps": "bit/s", "Bps": "byte/s", "gb": "gigabyte", "kb": "kilobyte", "Wh": "watthour", "kN": "kilonewton"},
    **{"mbps": "megabit/s", "gbps": "gigabit/s"},
    **{"mA": "milliamp", "mAh": "milliamphour", "mV": "millivolt", "mW": "milliwatt"},
    **{"kw": "kilowatt", "kwh": "kilowatthour", "kj": "kilojoule", "khz": "kilohertz"},
}
_CANONICAL = {name: names.split()[0] for names in _SPELLINGS.split(";") for name in names.split()}
_CANONICAL |= {name: name for name in _SYMBOLS.values()}
_KNOWN = set(_CANONICAL.values())
_SIZES: list[dict[str, int | str]] = [
    {"mm": 10, "cm": 100, "dm": 1000, "m": 10**4, "km": 10**7, "in": 254, "ft": 3048, "yd": 9144, "mi": 16093440},
    {"mg": 1, "g": 1000, "kg": 10**6},
    {"oz": 1, "lb": 16},
    {"s": 1, "min": 60, "h": 3600, "day": 86400, "week": 604800},
    {"month": 1, "year": 12},
    {"ml": 1, "l": 1000},
    {"cent": 1, "$": 100},
    {"°": r"\pi", "rad": 180},
]
_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3", "cu": "^3"}
# Any other lone letter is a variable.
_LETTER_UNITS = set("mgshALNJWVK")
_GREEK = "alpha beta gamma delta theta lambda sigma omega phi tau"
_NOT_UNITS = {*NUMBER_WORDS, *_GREEK.split(), "and", "minimum", "maximum"}
_SMALL_WORDS = {"of", "a", "an", "on", "at", "to"}

_CURRENCY = re.compile(r"(-?) ?\\?([$€£¥]) ?(.+)")
_BASE = re.compile(r"(\d++(?:\.\d++)?) ?_\{ ?(\d++) ?\}")
_LABELLED = re.compile(r"([^()]*?[\d}]) \( ?([^()]{2,60}+)\)")
_UNIT_START = re.compile(
    r"(?<=[\d})!])(?=[A-Za-z]{2})|(?<![\\A-Za-z]) (?=[A-Za-z])|(?<=\\pi) (?=[A-Za-z])|[%°€\u4e00-\u9fff]"
)
_UNIT_TOKEN = re.compile(r"[A-Za-z]++|[\u4e00-\u9fff]++|[%°€/]|\^\{-?\d\}")
_UNIT = re.compile(rf"(?:{_UNIT_TOKEN.pattern}|\\cdot|[ .'-])++")
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z](?![-+]?\d)")
_COUNTED = re.compile(r"^(?:more|fewer|less|quarters?|times)\b(?! than)")
_LONGEST_UNIT = 60
# Physics has more units than the tables know. They show by their type face, or by a symbol that is only a unit.
_ANY_UNIT_START = re.compile(
    r"(?<=[\d})])(?:[\s~$]|\\[,;:! ])*+"
    r"(?=\\(?:text|mathrm|rm|AA|mu(?![a-z]) ?\\?[a-zA-Z]|Omega)|[ÅΩμµ]|[MLR]_\{?\\odot)"
    r"|(?<=[\d}]) (?=[A-Za-z]{1,4}/[A-Za-z]|(?:[kMGT]?eV|[kM]?pc|[kMG]Pa|[MG]Hz|AU|atm|amu|ergs?|yrs?|A|T|C)\b)"
)
_EXPONENT = re.compile(r"\^\s*+(?:\{-?\d\}|-?\d)")


class Quantity(NamedTuple):
    value: str
    unit: str  # Empty if none is given.


def split_unit(text: str) -> Quantity:
    """Split normalised text. A currency sign and a base subscript count as units; `4t` and `5 or more` have none."""
    if base := _BASE.fullmatch(text):
        return Quantity(base[1], f"base {base[2]}")
    if money := _CURRENCY.fullmatch(text):
        return Quantity(_split_suffix(money[1] + money[3]).value, money[2])
    if (labelled := _LABELLED.fullmatch(text)) and (quantity := _split_suffix(" ".join(labelled.groups()))).unit:
        return quantity
    return _split_suffix(text)


def without_any_unit(answer: str) -> str:
    """An answer as it is written, without a unit that need not be known. For where the gold is sure to be a number."""
    start = _ANY_UNIT_START.search(answer)
    if not start:
        return answer
    unit = normalise(answer[start.end() :])
    changes_value = re.search(r"[\d=+<>%]|\\pi|^[ei]\b|(?i:per ?cent|pct)", _EXPONENT.sub("", unit))
    return answer if changes_value or HEDGE.search(unit) or QUALIFIER.search(unit) else answer[: start.start()]


def is_unit_label(text: str) -> bool:
    """Whether the brackets after a gold's number only say what is counted, as in `14 (jars)` and `3 (quarters)`."""
    words = _COUNTED.sub("things", re.sub(r"(?<=[a-z])\^?[23]|[²³$£¥]", "", text))
    if not _UNIT.fullmatch(words) or HEDGE.search(words) or QUALIFIER.search(words):
        return False
    counts = count_words(words) or known_unit(words) or re.fullmatch("[A-Z]{2,}s", words)
    return bool(counts) and re.split("[ -]", words.lower())[0] not in _NOT_UNITS


def known_unit(label: str) -> str:
    """The label if it is a unit of measure, which an answer could contradict. Empty for things that are counted."""
    head = split_unit(normalise(f"1 {label}")).unit.partition(" ")[0]
    return label if head in _KNOWN else ""


def conversion(first: str, second: str) -> str:
    """The factor from one unit to the other, in LaTeX. It is no number unless both are known, and of one measure."""
    (unit, _, power), (other, _, other_power) = first.partition(" ^"), second.partition(" ^")
    for sizes in _SIZES:
        if unit in sizes and other in sizes and power == other_power:
            return rf"(\frac{{{sizes[unit]}}}{{{sizes[other]}}})^{{{power or 1}}}"
    return "?"


def units_agree(first: str, second: str) -> bool:
    """A unit may be left out, but two that are given must not conflict."""
    if not first or not second or first == second:
        return True
    # "cm" agrees with "cm long" and "°" with "° c", but not with "cm ^2" or "cm / s".
    shorter, longer = sorted((first.split(), second.split()), key=len)
    extra = longer[len(shorter) :]
    is_money = shorter in (["$"], ["€"], ["¥"])  # The unit of "$3 per hour" is only its sign.
    return longer[: len(shorter)] == shorter and (is_money or all(map(str.isalpha, extra)))


def _split_suffix(text: str) -> Quantity:
    for start in _UNIT_START.finditer(text, max(1, len(text) - _LONGEST_UNIT)):
        value, suffix = text[: start.start()].strip(), text[start.start() :]
        if count_words(value) > value.endswith(("illion", "thousand")):
            break
        if value[-1:] not in "+-=/,<>^_" and (unit := _read_unit(suffix, value)):
            return Quantity(value, unit)
    return Quantity(text, "")


def _read_unit(suffix: str, value: str) -> str | None:
    # "cm squared" is a unit, though "5 squared" is not.
    suffix = re.sub(r"(?<=[a-z]) (squared|cubed)", lambda word: "^{2}" if word[1] == "squared" else "^{3}", suffix)
    if suffix.strip() == "times":
        return "time"
    if not _UNIT.fullmatch(suffix) or HEDGE.search(suffix) or QUALIFIER.search(suffix):
        return None
    tokens = _UNIT_TOKEN.findall(suffix.replace(r"\cdot", " ").replace("per cent", "percent"))
    if not tokens or not all(_is_unit_token(token, first=index == 0) for index, token in enumerate(tokens)):
        return None
    if value.endswith(r"\pi") and len(tokens[0]) == 1 and tokens[0] not in "m°%" and tokens[0].isascii():
        return None  # The h of `2\pi h` is a height.
    # In `x + 2 m`, m is one more variable; in `2ab`, so are a and b.
    if _VARIABLE.search(value) and tokens[0].isalpha() and not is_word(tokens[0]):
        return None
    if re.match("[A-Za-z]", suffix) and _canonical(tokens[0]) not in _KNOWN:
        return None
    names = [re.sub("[{}]", "", token) if token[0] == "^" else _canonical(token) for token in tokens]
    if len(names) > 1 and names[0] in _POWERS:
        names = [names[1], _POWERS[names[0]], *names[2:]]
    return " ".join(" ".join(names).replace("/", " / ").split())


def _is_unit_token(token: str, *, first: bool) -> bool:
    if not token.isalpha() or not token.isascii():
        return True
    if token.lower() in _NOT_UNITS:
        return False
    if len(token) == 1 and first:
        return token in _LETTER_UNITS
    return _canonical(token) in _KNOWN or is_word(token) or (token in _SMALL_WORDS and not first)


def _canonical(token: str) -> str:
    name = token.lower()
    if symbol := _SYMBOLS.get(token) or _SYMBOLS.get(token.removesuffix("s")) or _SYMBOLS.get(name):
        return symbol
    singular = name.removesuffix("s") if len(name) > 2 else name
    return _CANONICAL.get(name) or _CANONICAL.get(singular, singular)
