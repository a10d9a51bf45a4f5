"""Words: those that change what a declared value means, in English and Chinese, and answers that are words.

Each `match_` function takes normalised text, and returns None where its rule does not apply.
"""

import re

from clpo_trl._grading.normalisation import squeeze


def _any_of(english: str, other: str) -> re.Pattern[str]:
    return re.compile(rf"(?i:(?<![a-z\\])(?:{english})(?![a-z])|{other})")


# Offers another candidate.
HEDGE = _any_of(
    r"or|either|maybe|perhaps|possibly|might|may (?:also )?be|could (?:also|be|equally|well|just)|can also be"
    r"|alternative(?:ly)?|otherwise|unless"
    r"|another (?:possib\w{1,6}|candidate|option|answer)|also (?:possible|plausible)",
    "或|也许|可能是|可能为|还是|要么",
)

# Gives up what was said before, so that a later answer replaces an earlier one.
CORRECTION = _any_of(
    r"wrong|incorrect|mistaken?|error|wait|oops|actually|correction|corrected|rather|scratch that|sorry|i meant?",
    "错|不对|更正|等等",
)

# Takes an answer back even when no other follows.
WITHDRAWAL = _any_of(
    r"(?:that|this|which|it|answer)(?:['’]s| is| was| must be| seems) (?:wrong|incorrect|not (?:right|correct))"
    r"|(?:that|this|it) (?:isn't|can't be|cannot be) (?:right|correct)|i made an? (?:mistake|error)|i was wrong"
    r"|wait[,.!]? no|no[,.!]? wait|scratch that|actually,? (?:it(?:['’]s| is| should be)|no)"
    r"|can(?:not|['’]t) (?:decide|choose|tell which)|(?:not sure|unsure|not know|don['’]t know) which"
    r"|^\W{0,8}is (?:wrong|incorrect|not the (?:correct |right |final )?answer)",
    "不对|算错|错了|不确定",
)

# Opens a clause that supposes, doubts or denies, so that "the answer is 7" inside it claims nothing.
SUPPOSITION = _any_of(
    r"if|whether|suppos\w{1,3}|assum\w{1,3}|doubt|not|\w{2,6}n['’]t|no way|false that|unlikely"
    r"|to (?:find|check|verify)",
    "如果|假设|假如|是否|若",
)

# Makes a number a bound, a denial or an operand instead of the value itself.
QUALIFIER = _any_of(
    r"not|no|none|never|neither|nor|cannot|\w{2,6}n['’]t|except|but|if|than|least|most|more|less|fewer|over|under|above|below"
    r"|almost|nearly|besides|excluding|apart from|instead of|divisible|differs|rules? out"
    r"|between|up to|upwards?|onwards?|within|beyond|exceeds?|plus|minus|negative|times|twice|double|triple|divided"
    r"|multiples?|squared|cubed|factorial|root|power|reciprocal|opposite|wrong|incorrect|false|impossible|unsure"
    r"|half|halves|thirds?|quarters?|fourths?|fifths?|sixths?|sevenths?|eighths?|ninths?|tenths?"
    r"|dozens?|hundred(?:th)?s?|thousand(?:th)?s?|[mb]illions?|trillions?|lakhs?|crores?",
    "不|非|至少|至多|最多|最少|以上|以下|以内|[大小多少高低]于|将近|没有|超过|之间|负|根号|分之|的平方|的立方|半|百|千(?![米克瓦])|万|亿",
)

_SPELLED = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
NUMBER_WORDS = dict(zip(_SPELLED.split(), [*range(20), *range(20, 100, 10)], strict=True))

_LETTERS = re.compile(r"(?<![A-Za-z\\])[A-Za-z]{3,}+|[\u4e00-\u9fff]")
_ENVIRONMENT = re.compile(r"\\(?:begin|end)\{[a-zA-Z*]{1,20}\}")
_FUNCTION = re.compile(r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|exp|sqrt|gcd|lcm|mod")


def is_word(letters: str) -> bool:
    """Tell `odd` and `Lena` from a product of variables such as `abc` or `mgh`, and from a function's name."""
    if not letters.isascii():
        return True
    lower = letters.lower()
    neighbours = len(set(lower)) == len(lower) and ord(max(lower)) - ord(min(lower)) < len(lower)
    return len(lower) >= 3 and not neighbours and bool(set(lower) & set("aeiou")) and not _FUNCTION.fullmatch(lower)


def count_words(text: str) -> int:
    """How much prose `text` holds. LaTeX commands do not count; each Chinese character does."""
    return sum(map(is_word, _LETTERS.findall(_ENVIRONMENT.sub(" ", text))))


_TRUTH = {"true": True, "yes": True, "正确": True, "false": False, "no": False, "错误": False}
_TRUTH_WITH_REASON = re.compile(r"(yes|no), (.*)")


def match_truth(answer: str, gold: str) -> bool | None:
    """True or false, which may be said as yes or no."""
    wanted = _TRUTH.get(gold.lower())
    if wanted is None:
        return None
    answer = answer.lower()
    reasoned = _TRUTH_WITH_REASON.fullmatch(answer)
    if reasoned and not HEDGE.search(answer) and not _TRUTH.keys() & re.findall(r"\w+", reasoned[2]):
        answer = reasoned[1]
    return _TRUTH.get(answer) is wanted


def match_words(answer: str, gold: str) -> bool | None:
    """Prose matches only itself. As algebra, `Lena` would equal `Neal`."""
    capitals = gold.isalpha() and gold.isupper() and len(gold) > 1
    if not (capitals or count_words(answer) or count_words(gold)):
        return None
    return _spelling(answer) == _spelling(gold)


def _spelling(text: str) -> str:
    return squeeze(re.sub(r"^(?:an?|the) (?=[a-z]{3})", "", text.lower().strip("\"'“”")))
