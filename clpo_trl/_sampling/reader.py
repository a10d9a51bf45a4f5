"""Read a sample as its model means it: where its turn ends, and which part is thinking.

Families differ in both, so a reader learns them from the tokenizer and the chat template. In the text that it gives,
thinking always stands between `<think>` and `</think>`, which is the one form that the verifier knows.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from jinja2 import TemplateError

from clpo_trl._grading import strip_thinking
from clpo_trl._prompts import render
from clpo_trl._sampling.engine import Output, has_stop_string

_OPEN, _CLOSE = "<think>", "</think>"
_OPENED = re.compile(r"<think>\Z|^\s*<think>(?!.*</think>)", re.MULTILINE | re.DOTALL)
"""Inside a line, the tag may only be spoken of, as by an instruction."""
_THOUGHT, _REPLY = "A thought", "A reply"
_ASKED = [{"role": "user", "content": "A question"}]
_ANSWER = {"role": "assistant", "content": _REPLY}


class Reader:
    def __init__(self, tokenizer: Any, configs: Iterable[Any], stops: Sequence[str | int] = ()) -> None:
        """`configs` are the model's, each of which may name other end tokens. `stops` are the user's texts and ids."""
        self.tokenizer, self.stop_strings = tokenizer, tuple(stop for stop in stops if isinstance(stop, str))
        added = {index: token for index, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self._added = {token.content: index for index, token in added.items()}

        opening = self._rendered(_ASKED, add_generation_prompt=True)
        head, _, tail = self._rendered([*_ASKED, _ANSWER]).partition(_REPLY)
        tags = [f"<{slash}{name}>" for name in re.findall(r"<([\w:]+)>", opening) for slash in ("", "/")]
        self._pairs = self._pair_in_template(opening) + _pairs_among([*self._added, *tags])
        """The marks that open and close its thinking."""
        self.can_think = bool(self._pairs)
        header = head.removeprefix(opening).strip() if head.startswith(opening) and self._pairs else ""
        self._header = "" if _CLOSE in self._with_tags(header) else header
        """What a model that writes in channels puts before a reply, if it has not thought."""
        self._cue = re.split("</?think>", self._with_tags(opening.partition("A question")[2]))[0].strip()
        """What hands the turn to the model."""

        # Some templates end a turn only as they open the next one.
        tail = tail or self._rendered([*_ASKED, _ANSWER, *_ASKED]).partition(_REPLY)[2].partition("A question")[0]
        marks = self._header + "".join(mark for pair in self._pairs for mark in pair)
        of_template = [self._added[token] for token in self._tokens_in(tail) if token not in marks][:1]
        named = [getattr(holder, "eos_token_id", None) for holder in (tokenizer, *configs)]
        declared = [token for ids in named if ids is not None for token in (ids if isinstance(ids, list) else [ids])]
        self.end_tokens = tuple(dict.fromkeys([*of_template, *declared, *(s for s in stops if isinstance(s, int))]))
        """The first is the one that ends a turn of the template."""

        special = {index: token.content for index, token in added.items() if token.special}
        self._of_marks = [text for text in special.values() if text in marks and text not in (_OPEN, _CLOSE)]
        self._hidden = [*(index for index, text in special.items() if text not in marks), *of_template, *declared]

    def text(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> str:
        """Thinking that the prompt has opened gets its tag, or it would pass for the reply if it never closed."""
        ids = np.asarray(token_ids, dtype=np.int32)  # which decodes twice as fast as a list
        text = self.tokenizer.decode(ids[~np.isin(ids, self._hidden)])
        if self._header and text.lstrip().startswith(self._header):
            text = text.lstrip().removeprefix(self._header)
        text = self._with_tags(text)
        for token in self._of_marks:
            text = text.replace(token, "")
        return f"{_OPEN}\n{text}" if _OPENED.search(self._begun(prompt_ids)) else str(text)

    def is_cut_off(self, output: Output, stop_strings: Sequence[str]) -> bool:
        """One that ends on its last allowed token was not. One that is interrupted and then says nothing was."""
        token_ids = output.token_ids[output.inserted.stop :]
        if self.says_nothing(output.token_ids[output.inserted.start : output.inserted.stop], token_ids):
            return True
        ended = len(token_ids) and token_ids[-1] in self.end_tokens
        return not (ended or has_stop_string(self.tokenizer, token_ids, stop_strings))

    def says_nothing(self, inserted: Sequence[int], token_ids: Sequence[int]) -> bool:
        """Whether a forced answer is only punctuation, or an echo. Lenient grading would take a number before it."""
        if not len(inserted):
            return False
        cue = self.text((), inserted).rpartition(_CLOSE)[2].strip().rpartition("\n")[2]
        return not any(unicodedata.category(mark)[0] in "LNS" for mark in self.text((), token_ids).replace(cue, ""))

    def as_turn(self, prompt_ids: Sequence[int], text: str) -> list[int]:
        """Someone else's text as the model would go on from this prompt, with its own marks and its end token."""
        begun, thinks = self._begun(prompt_ids), _OPEN in text or _CLOSE in text
        if begun.endswith(_CLOSE):
            text = (strip_thinking(text) or "").lstrip()
        elif _OPENED.search(begun) and text.strip():
            text = re.sub(rf"\A\s*{_OPEN}\s*", "", text) if thinks else f"\n{_CLOSE}\n\n{text}"
        elif not thinks:
            text = self._header + text
        return [*self.encode(text), *self.end_tokens[:1]]

    def encode(self, text: str) -> list[int]:
        """With the model's own marks for thinking, and only up to any end token."""
        for opener, closer in self._pairs[:1]:
            text = text.replace(_OPEN, opener).replace(_CLOSE, closer)
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return list(takewhile(lambda token: token not in self.end_tokens, ids))

    def _begun(self, prompt_ids: Sequence[int]) -> str:
        """What the prompt holds of the model's own turn. All of it, if it has no template."""
        text = self._with_tags(self.tokenizer.decode(prompt_ids))
        return (text.rpartition(self._cue)[2] if self._cue else text).rstrip()

    def _with_tags(self, text: str) -> str:
        for opener, closer in self._pairs:
            text = text.replace(closer, _CLOSE).replace(opener, _OPEN)
        return text

    def _pair_in_template(self, opening: str) -> list[tuple[str, str]]:
        """What it writes around an earlier turn's thinking, under any of the names that templates have for that."""
        answer = _ANSWER | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        head, _, rest = self._rendered([*_ASKED, answer]).partition(_THOUGHT)
        opener = head.removeprefix(opening).strip() if head.startswith(opening) else ""
        if not opener:  # the prompt holds it
            opener = _OPEN if head.rstrip().endswith(_OPEN) else "".join(self._tokens_in(head)[-1:])
        closer = rest.partition(_REPLY)[0].strip()
        return [(opener, closer)] if _REPLY in rest and opener and closer else []

    def _rendered(self, messages: list[dict[str, Any]], add_generation_prompt: bool = False) -> str:
        """Empty without a template, and for a conversation that it refuses."""
        if not self.tokenizer.chat_template:
            return ""
        try:
            return render(self.tokenizer, messages, {"add_generation_prompt": add_generation_prompt})
        except TemplateError:
            return ""

    def _tokens_in(self, text: str) -> list[str]:
        """The added ones, in order."""
        return [token for token in self.tokenizer.tokenize(text) if token in self._added]


def _pairs_among(tokens: Iterable[str]) -> list[tuple[str, str]]:
    """Marks that are named for thinking, and differ only in that one closes. A template may never show them."""
    by_name: dict[str, dict[bool, str]] = {}
    for token in tokens:
        if re.search("think|thought|reason|channel", name := re.sub(r"start|begin|end|[\W_]", "", token.lower())):
            by_name.setdefault(name, {})[bool(re.search(r"/|end|^<\w+\|>$", token.lower()))] = token
    return [(pair[False], pair[True]) for pair in by_name.values() if len(pair) == 2]
