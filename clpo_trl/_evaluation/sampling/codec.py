"""From a problem to the model's tokens, and from its tokens to a completion."""

import json
from typing import NamedTuple

from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer

from clpo_trl._data import DataOptions
from clpo_trl._errors import InputError
from clpo_trl._evaluation.models import ModelFiles
from clpo_trl._evaluation.options import Settings
from clpo_trl._prompts import make_prompt

_THINKING_TAGS = ("<think>", "</think>")


class Prompt(NamedTuple):
    tokens: list[int]
    opens_thinking: bool


class Codec:
    def __init__(self, model: ModelFiles, settings: Settings, trust_remote_code: bool) -> None:
        folder = model.holding("tokenizer_config.json") or model.holding("tokenizer.json")
        if folder is None:
            raise InputError(f"{model.folders[0]} has no tokenizer. Save the model's tokenizer into it.")
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
            config = AutoConfig.from_pretrained(model.weights, trust_remote_code=trust_remote_code).get_text_config()
        except (OSError, ValueError) as error:
            raise InputError(f"The tokenizer or configuration in {folder} cannot be loaded: {error}") from None
        if settings.chat and not self._tokenizer.chat_template:
            raise InputError(f"{folder} has no chat template. Add --no-chat to give it the problems as plain text.")
        self._settings = settings
        self.context: int | None = getattr(config, "max_position_embeddings", None)

        # A model may have several end tokens, and each of these three places may name a different one.
        named = [self._tokenizer.eos_token_id, getattr(config, "eos_token_id", None)]
        if holder := model.holding("generation_config.json"):
            named.append(json.loads((holder / "generation_config.json").read_bytes()).get("eos_token_id"))
        groups = [ids if isinstance(ids, list) else [ids] for ids in named if ids is not None]
        self.end_tokens = sorted({token for group in groups for token in group})

        # The grader needs the thinking tags even where they are special tokens.
        added = self._tokenizer.added_tokens_decoder
        special = {index for index, token in added.items() if token.special and token.content not in _THINKING_TAGS}
        self._hidden = special | set(self.end_tokens)

    def encode(self, problem: str) -> Prompt:
        settings = self._settings
        messages = make_prompt(
            problem, DataOptions(instruction=settings.instruction, system_prompt=settings.system_prompt)
        )
        if not settings.chat:
            return Prompt(self._tokenizer.encode("\n\n".join(message["content"] for message in messages)), False)
        try:
            text = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **settings.chat_template_kwargs
            )
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template refuses the prompt: {error}. Check --system_prompt and --chat_template_kwargs."
            ) from None
        return Prompt(self._tokenizer.encode(text, add_special_tokens=False), text.rstrip().endswith(_THINKING_TAGS[0]))

    def decode(self, prompt: Prompt, tokens: list[int]) -> tuple[str, bool]:
        """The completion, and whether it was cut off. One that ends on its last allowed token was not."""
        text = self._tokenizer.decode([token for token in tokens if token not in self._hidden])
        # Without the tag that the template wrote, thinking that never closes would be graded as the reply.
        opening = f"{_THINKING_TAGS[0]}\n" if prompt.opens_thinking else ""
        return opening + text, not tokens or tokens[-1] not in self.end_tokens
