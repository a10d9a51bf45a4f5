"""Rewrite an answer in one spelling of LaTeX, without changing its value. Every step takes linear time."""

import re
import unicodedata

_SYMBOLS = {
    **dict.fromkeys("−–—‐‑﹣", "-"),
    **dict.fromkeys("\u00a0\u2002\u2003\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\ufeff\ufe0f✅✔✓∎■`", ""),
    **dict.fromkeys("×·⋅∗", r"\cdot "),
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},  # Full-width ASCII.
    **{"÷": "/", "⁄": "/", "π": r"\pi ", "∞": r"\infty ", "∪": r"\cup ", "∅": r"\emptyset ", "∈": r"\in "},
    **{"±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "⩽": r"\le ", "⩾": r"\ge ", "∶": ":"},
    **{"≠": r"\ne ", "≈": r"\approx ", "θ": r"\theta ", "√": r"\sqrt ", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]"},
    **{"º": "°", "℃": "°C", "℉": "°F", "、": ",", "。": ".", "⟨": "(", "⟩": ")"},
    **{sign: r"\frac{" + unicodedata.normalize("NFKC", sign).replace("⁄", "}{") + "}" for sign in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"},
}
_TRANSLATION = str.maketrans(_SYMBOLS)
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]++")

_STYLE = (
    r"\\(?:text(?:bf|it|rm|sf|tt|normal|superscript)?|math(?:rm|bf|it|sf)|mbox|operatorname|boldsymbol|bm|emph|underline"
    r"|boxed|fbox)"
)
_BRACE = re.compile(rf"{_STYLE}\s*+\{{|\\.|\{{|\}}")
_COMMAND = re.compile(r"\\(?:[a-zA-Z]++|.)|\$", re.DOTALL)
_COMMANDS = {
    **dict.fromkeys(("$", r"\(", r"\)", r"\[", r"\]", r"\!", r"\left", r"\right", r"\displaystyle"), ""),
    **dict.fromkeys((r"\big", r"\Big", r"\bigl", r"\bigr", r"\Bigl", r"\Bigr", r"\bigg", r"\rm", r"\bf"), ""),
    **dict.fromkeys((r"\,", r"\;", r"\:", "\\ ", r"\quad", r"\qquad"), " "),
    **dict.fromkeys((r"\dfrac", r"\tfrac", r"\cfrac"), r"\frac"),
    **{r"\dbinom": r"\binom", r"\times": r"\cdot", r"\div": "/", r"\%": "%", r"\degree": "°"},
    **{r"\leq": r"\le", r"\geq": r"\ge", r"\neq": r"\ne", r"\lt": "<", r"\gt": ">", r"\varnothing": r"\emptyset"},
    **{r"\leqslant": r"\le", r"\geqslant": r"\ge", r"\colon": ":", r"\bigcup": r"\cup"},
    **{r"\lbrace": r"\{", r"\rbrace": r"\}", r"\langle": "(", r"\rangle": ")", r"\textdollar": r"\$"},
}
_GROUP = r"\{(?:[^{}]|\{[^{}]{0,40}+\}){0,80}+\}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[\w)])\*\*(?=\d|\(|-\d)", "^"),
        (r"\*\*++|^\*|\*(?=\.?$)", ""),
        (r"</?(?:b|i|em|strong|br ?/?)>|\\(?:text)?color\{[a-zA-Z]{1,20}\}|[\U0001f300-\U0001faff]", ""),
        (r"(?<=\d)~|(?<=\([A-J]\)) ?~", " "),
        (r"\\(?:begin|end)\{(?:equation|align|gather)\*?\}", ""),
        (r"\s++", " "),
        (r"(?<=\d) ?\(%\)", "%"),
        (r"^<([^<>,]++)>(?=\.?$)", r"\1"),  # The brackets of a prompt's `Answer: <answer>`.
        (r"^(?:[Nn]egative |[Mm]inus |负)(?=[\d\\])", "-"),
        (r"(?i)^(?:the )?(\d++)[-^{ ]{0,4}+(?:th|st|[nr]d|ᵗʰ)[} ]*+(?=(?:(?<= )[a-z]++)?\.?$)", r"\1 "),
        (r"^第 ?(?=\d++ ?\w?\.?$)", ""),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})", "°"),
        (r"(?<=\d) (?:\\Omega|Ω)$", " ohm"),
        (r"(?<=\d) (?:\\mu|μ|µ) ?(?=[mgsAFC]$)", " micro"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"(?<= )!=", r"\\ne "),
        (r"\*", r"\\cdot "),
        (r"(?<=\d) ?x ?(?=10\^)", r"\\cdot "),
        (r"(?<![a-zA-Z\\])(?:infinity|inf|oo)\b", r"\\infty"),
        (r"(?<![a-zA-Z\\])(pi|sqrt|sin|cos|tan|cot|ln|log|exp)(?![a-zA-Z])", r"\\\1"),
        (r"(\\sqrt(?:\[\d\])?) ?(?:(\d++(?:\.\d++)?|[a-zA-Z])|\(([^()]{1,80}+)\))", r"\1{\2\3}"),
        (r"\\frac ?(\w)", r"\\frac{\1}"),
        (rf"(\\frac ?{_GROUP}) ?(\w)", r"\1{\2}"),
        (r"\^ ?\((-?[\w/+-]{1,20}+)\)", r"^{\1}"),
        (r"([\^_]) ?(-?\d++)", r"\1{\2}"),
        (r"(?<![\d.])(\d++) (?=\d{3}(?![\d/]))", r"\1{,}"),
        (r"(?<=\d) ?\{, ?\}(?=\d{3}(?!\d))", ""),
        (r"\\\{ ?\\\}|^\{ ?\}$|^(?:the )?empty set$", r"\\emptyset"),
        (r"\+ ?(?=\\infty)", ""),
        (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    )
]
_ESCAPED_TWICE = re.compile(r"\\(?=\\(?:[dt]?frac|sqrt|left|right|text|boxed|pi|infty|cdot|times|[lg]eq?)(?![a-z]))")
_THOUSANDS = re.compile(r"(?<=\d)(?:,\\! ?|_)(?=\d{3})")
_OPTIONAL_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def normalise(answer: str) -> str:
    """Drop delimiters, styling and final punctuation, and spell each symbol one way."""
    bare = answer.strip().removeprefix(r"\(").removesuffix(r"\)").strip(" $")
    # Bytes, because their digit test is several times faster.
    if bare.isascii() and bare.removeprefix("-").encode().isdigit():
        return bare
    text = _SUPERSCRIPT.sub(lambda run: f"^{{{unicodedata.normalize('NFKC', run[0])}}}", answer).translate(_TRANSLATION)
    if "\\\\" in text and r"\begin" not in text:
        text = _ESCAPED_TWICE.sub("", text)
    text = _unwrap_styles(_THOUSANDS.sub("", text))
    text = _COMMAND.sub(lambda command: _COMMANDS.get(command[0], command[0]), text).strip()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = " ".join(text.split()).rstrip(" ,;\\")
    return text if text.endswith("..") else text.removesuffix(".").strip()


def squeeze(text: str) -> str:
    """Normalised text without the spaces that mean nothing. One between digits stays: `2 1/2` is not `21/2`."""
    return _OPTIONAL_SPACE.sub("", text)


def _unwrap_styles(text: str) -> str:
    r"""Replace `\text{...}` and its kind by their content, after a space that keeps a unit apart from its number."""
    is_style: list[bool] = []

    def replace(token: re.Match[str]) -> str:
        if token[0] == "}":
            return " " if not is_style else "" if is_style.pop() else "}"  # A label in `\text{` leaves a stray one.
        if len(token[0]) == 2:
            return token[0]
        is_style.append(token[0] != "{")
        return " " if is_style[-1] else "{"

    return _BRACE.sub(replace, text)
