"""Find the formulas in a problem, tell them from prices, and set them as MathML.

A formula becomes a tree of plain lists, from which the page builds elements without ever parsing markup.
latex2mathml's own string is not used: it passes `\\text{<img>}` and `\\href` through unescaped.
"""

import re
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

_ENVIRONMENTS = r"(?:align|aligned|alignat|array|cases|eqnarray|equation|gather|[pbvBV]?matrix)\*?"
_GROUP = r"\{(?:[^{}$]|\{[^{}$]{0,200}\}){1,200}+\}"
# Lengths are bounded so that a text full of unclosed openings still takes linear time.
_CANDIDATE = re.compile(
    r"(?P<certain>\$\$.{1,4000}?\$\$|\\\[.{1,4000}?\\\]|\\\(.{1,4000}?\\\)"
    rf"|\\[dt]?frac{_GROUP}{_GROUP}|\\sqrt{_GROUP}"  # DAPO often has these in prose, with no delimiters
    rf"|\\begin\{{(?P<name>{_ENVIRONMENTS})\}}.{{1,4000}}?\\end\{{(?P=name)\}})"
    r"|\\[\\$]"
    r"|\$(?P<inside>(?:[^$\\]|\\.){1,4000}+)\$",
    re.DOTALL,
)
_AMOUNT = re.compile(r" ?\.?\d")
_TEX = re.compile(r"[\\^_{]")
_OPERATOR = re.compile(r"[=+<>~]")
_COMMAND = re.compile(r"\\(?:text|math|operatorname|[mh]box|begin|end)[a-z]* ?\{[^{}]*\}|\\[A-Za-z]+")
_WORD = re.compile(
    r"(?<![\w{])(?!(?:sin|cos|tan|cot|log|max|min|mod|gcd|lcm|abc|xyz)\b)"
    r"(?:[A-Za-z][a-z]{2,}|a[nst]|i[fnst]|o[fnr]|to|he|[\u4e00-\u9fff]+)(?![\w(])"
)

Tree = list[Any]
"""A tag, then its text or a list of trees, then its attributes if it has any."""

_TOKENS = frozenset({"mi", "mn", "mo", "mtext", "mspace"})
_ROWS = frozenset({"math", "mrow", "mstyle", "msqrt", "menclose", "mpadded", "mphantom", "mtable", "mtr", "mtd"})
_ARITY = {"mfrac": 2, "mroot": 2, "msub": 2, "msup": 2, "munder": 2, "mover": 2, "msubsup": 3, "munderover": 3}
_SCRIPTS = ("msub", "msup", "msubsup")
# Nothing that links, styles or takes room at the formula's own choice.
_ATTRIBUTES = frozenset(
    {"accent", "columnalign", "displaystyle", "form", "linebreak", "mathvariant", "movablelimits", "notation"}
    | {"scriptlevel", "stretchy"}
)
_LENGTHS = frozenset({"linethickness", "maxsize", "minsize", "width"})
_SMALL_LENGTH = re.compile(r"0|[0-3](?:\.\d+)?em")
_CHARACTER = re.compile(r"&#x([0-9A-Fa-f]+);")
_MACRO = re.compile(r"\\(?:(?:re)?newcommand|newenvironment|def|DeclareMathOperator)(?![A-Za-z])")
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_OVERLINE = "\u2015"

# What latex2mathml drops, numbers or does not know, and the nearest thing that it sets well.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!\\)%", r"\\%"),
        (r"\\(begin|end)\{(?:align|aligned|eqnarray\*?|split)\}", r"\\\1{align*}"),
        (r"\\(begin|end)\{gather(?:ed|\*)?\}", r"\\\1{matrix}"),
        (r"\\(?:begin|end)\{equation\*?\}|\\allowbreak\b|\\(?:label|vspace)\{[^{}]*\}", " "),
        (r"\\text(?=\{[^{}]*\$[^{}]*\$)", r"\\hbox"),
        (r"\\arg(?![A-Za-z])", r"\\operatorname{arg}"),
        (r"\\mathop(?![A-Za-z])", ""),
        (r"\\overarc(?![A-Za-z])", r"\\overset{\\frown}"),
        (r"\\textdollar\b", r"\\$"),
    )
]


def split_formulas(text: str) -> list[str]:
    """Prose and formulas in turn, prose first and last. Formulas keep their delimiters: the pieces join to `text`."""
    pieces = []
    start = position = 0
    while match := _CANDIDATE.search(text, position):
        position = match.end()
        if match["certain"] or (match["inside"] and _is_formula(match["inside"], text[position : position + 3])):
            pieces += [text[start : match.start()], match[0]]
            start = position
        elif match["inside"]:
            position = match.start() + 1  # a formula may open before the second dollar, or with it
    return [*pieces, text[start:]]


def without_delimiters(formula: str) -> tuple[str, bool]:
    """The LaTeX, and whether it is set on a line of its own."""
    if formula.startswith(("$$", "\\[", "\\(")):
        return formula[2:-2], formula[1] != "("
    if formula.startswith("$"):
        return formula[1:-1], False
    return formula, formula.startswith("\\begin")


def _is_formula(inside: str, after: str) -> bool:
    """Pandoc's rule, no space inside either dollar, is too strict: data sets often hold `$ x + 1 $`."""
    if not inside.strip():
        return False
    tight = not inside[-1].isspace()
    from_amount, has_tex = _AMOUNT.match(inside), _TEX.search(inside)
    to_amount = after[:1].isdigit() or (not tight and _AMOUNT.match(after))
    if from_amount and to_amount and not has_tex:
        return False
    if (has_tex and not from_amount) or (tight and (has_tex or " " not in inside or _OPERATOR.search(inside))):
        return True
    return not _WORD.search(_COMMAND.sub(" ", inside))


# Problems repeat short formulas such as $n$. The bound keeps memory from growing with the log.
@lru_cache(maxsize=4096)
def to_mathml(formula: str) -> Tree | None:
    """None if the formula, given with its delimiters, is better shown as it was written."""
    latex, display = without_delimiters(formula)
    bare = _ESCAPED.sub("", latex)
    # A few nested macros can expand to gigabytes.
    if _MACRO.search(latex) or bare.count("{") != bare.count("}") or not latex.strip():
        return None
    for pattern, replacement in _RESPELLINGS:
        latex = pattern.sub(replacement, latex)
    try:
        children = _children(convert_to_element(latex, display="block" if display else "inline")[0])
    except Exception:  # on bad input the converter also raises IndexError, StopIteration, RecursionError and others
        return None
    return ["math", children, {"display": "block"}] if display else ["math", children]


def _children(element: Element) -> list[Tree]:
    return [_tree(child) for child in element]


def _tree(element: Element) -> Tree:
    tag = element.tag
    attributes = {
        name: value
        for name, value in element.items()
        if name in _ATTRIBUTES or (name in _LENGTHS and _SMALL_LENGTH.fullmatch(value))
    }
    content: str | list[Tree]
    if tag in _TOKENS and not len(element):
        content = _text(element)
        if tag in ("mi", "mo") and len(content) > 1 and content.isascii() and content.isalpha():
            attributes["class"] = "function"  # browsers set `\sin x` as "sinx"
    elif tag in _ROWS or _ARITY.get(tag) == len(element):
        content = _children(element)
        if tag == "mrow" and len(content) == 1:
            return content[0]
        if tag == "mover" and content[1][1] == _OVERLINE:  # which few fonts can stretch
            return ["mrow", content[:1], {"class": "overline"}]
    elif tag in _SCRIPTS and len(element) == _ARITY[tag] + 2 and element[0].tag == element[2].tag == "mo":
        # The converter leaves the brackets of `\binom{n}{k}^2`, or of a matrix, loose beside the exponent.
        parts = _children(element)
        content = [["mrow", parts[:3]], *parts[3:]]
    else:
        raise ValueError("the tree would show something other than what was written")
    return [tag, content, attributes] if attributes else [tag, content]


def _text(element: Element) -> str:
    text = element.text or ""
    if element.tag != "mtext" and text.startswith("\\") and len(text) > 1:
        raise ValueError("an unknown command")
    return _CHARACTER.sub(lambda match: chr(int(match[1], 16)), text) if "&" in text else text
