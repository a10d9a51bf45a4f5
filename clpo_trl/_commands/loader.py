"""Load problems for one run: its functions decide which golds are usable, and its model which prompts are overlong."""

import inspect
import math
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from clpo_trl import _data
from clpo_trl._commands.run_options import RunOptions
from clpo_trl._data import DataOptions, Needs
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._data.rows import NoGold
from clpo_trl._errors import InputError
from clpo_trl._grading import grade
from clpo_trl._prompts import count_tokens, for_model, render
from clpo_trl._runs.reward_names import BUILT_IN, REWARDS_OF_ACCURACY, function_named
from clpo_trl._text import excerpt

_AT_ONCE = 256


class Loader:
    def __init__(
        self,
        data: DataOptions,
        run: RunOptions,
        tokenizer: Any,
        template_kwargs: Any,
        judges: Any = None,
        keeps_columns: bool = False,
    ) -> None:
        if run.uses_verifier and data.dataset_as_is is None:
            data = replace(data, dataset_as_is=False)
        self.data, self.run, self._tokenizer, self._template_kwargs = data, run, tokenizer, template_kwargs
        for_trl = any(map(_is_of_trl, run.reward_funcs))
        check = _gold_check() if run.needs_golds(judges) else None
        read: set[str] = set()
        for name in {*run.reward_funcs} - {*BUILT_IN}:
            with suppress(Exception):  # Only a message needs them. A run reports a faulty reward by itself.
                read.update(inspect.signature(function_named(name)).parameters)
        self._needs = Needs(check, run.has_own_functions or keeps_columns, run.uses_verifier, for_trl, frozenset(read))
        self.lengths: set[int] = set()
        """In tokens, of the prompts that were counted. The longest that is not overlong is among them."""

    def load(self, most_rows: int | None = None, **changes: Any) -> ProblemSet:
        measure = None if self._tokenizer is None else self._measure
        loaded = _data.load_problems(replace(self.data, **changes), measure, self._needs, most_rows)
        for row in loaded.rows:
            row["prompt"] = self._for_model(row["prompt"])
        if not any("solution" in row for row in loaded.rows) and (self._needs.in_dollars or self.run.uses_verifier):
            readers = "TRL's accuracy rewards read" if self._needs.in_dollars else "math_reward reads"
            raise InputError(f"{readers} a `solution` column, and {loaded.source} has no golds. Set solution_column.")
        return loaded

    def fitting(self, rows: list[dict[str, Any]], as_is: bool) -> list[dict[str, Any]]:
        """Those of some other rows whose prompts are not overlong, with the prompts as the model takes them."""
        limit, lengths = self.data.prompt_limit(as_is) or math.inf, self._measure([row["prompt"] for row in rows])
        kept = [row for row, length in zip(rows, lengths, strict=True) if length <= limit]
        return [row | {"prompt": self._for_model(row["prompt"])} for row in kept]

    def _for_model(self, prompt: Any) -> Any:
        return prompt if self._tokenizer is None or isinstance(prompt, str) else for_model(self._tokenizer, prompt)

    def _measure(self, prompts: list[Any]) -> list[int]:
        """Tokens, or a bound on them for a prompt that can be neither overlong nor the longest."""
        distinct = list({id(prompt): prompt for prompt in prompts}.values())
        lengths: dict[int, int] = {}
        longest = 0
        # In batches, since a tokenizer's output takes a hundred bytes for each token.
        for batch in (distinct[start : start + _AT_ONCE] for start in range(0, len(distinct), _AT_ONCE)):
            shown = [self._for_model(prompt) for prompt in batch]
            texts = self._rendered(shown)
            # A token covers at least one byte, but for the few that a tokenizer adds.
            lengths |= {id(prompt): len(text.encode()) + 8 for prompt, text in zip(batch, texts, strict=True)}
            if doubtful := [i for i, prompt in enumerate(batch) if lengths[id(prompt)] > longest]:
                counted = count_tokens(self._tokenizer, [shown[i] for i in doubtful], self._template_kwargs)
                lengths |= {id(batch[i]): count for i, count in zip(doubtful, counted, strict=True)}
                self.lengths.update(counted)
                longest = max([longest, *(count for count in counted if count <= self.data.max_prompt_length)])
        return [lengths[id(prompt)] for prompt in prompts]

    def _rendered(self, prompts: list[Any]) -> list[str]:
        from jinja2 import TemplateError

        try:
            return [render(self._tokenizer, prompt, self._template_kwargs) for prompt in prompts]
        except (TemplateError, TypeError, KeyError) as error:
            raise InputError(f"The model's chat template refuses a prompt: {error}. Correct its messages.") from None


def _is_of_trl(name: str) -> bool:
    return name in REWARDS_OF_ACCURACY or (name.startswith("trl.") and name.endswith(REWARDS_OF_ACCURACY))


def _gold_check() -> Any:
    @cache
    def readable(gold: str) -> bool:
        spellings = gold.split(" <OR> ")
        return any(grade(f"\\boxed{{{one}}}", gold).right and grade(f"Answer: {one}", gold).right for one in spellings)

    def check(gold: str) -> None:
        if not readable(gold):
            raise NoGold(f"math_reward cannot read the answer {excerpt(gold)}. Write it as a number or a formula.")

    return check
