"""From a problem to the text that the model sees. Training and evaluation both build their prompts here."""

from functools import lru_cache
from typing import Any, Protocol

Messages = list[dict[str, Any]]
Prompt = str | Messages

DEFAULT_INSTRUCTION = "Reason step by step, then end with a line of the form\nAnswer: <answer>"
PLAIN_ENDING = "\n\n"

# They must match their sources to the letter: DAPO's opening and closing, Qwen's line, and verl's two.
_SOURCE_INSTRUCTIONS = (
    "Solve the following math problem step by step. The last line of your response should be of the form "
    "Answer: $Answer (without quotes) where $Answer is the answer to the problem.",
    'Remember to put your answer on its own line after "Answer:".',
    "Please reason step by step, and put your final answer within \\boxed{}.",
    "Let's think step by step and output the final answer within \\boxed{}.",
    'Let\'s think step by step and output the final answer after "####".',
    DEFAULT_INSTRUCTION,
)


class Wording(Protocol):
    @property
    def instruction(self) -> str | None: ...
    @property
    def system_prompt(self) -> str | None: ...


def strip_instructions(text: str, instruction: str | None) -> str:
    """The bare problem: `text` without `instruction`, or any well-known one, at either end."""
    own = (instruction or "").strip()
    before, bare = "", text.strip()
    while bare != before:
        before = bare
        # The user's own may be a word, such as "Solve", that the problem itself starts with. So it must stand apart.
        if own:
            bare = bare.removeprefix(f"{own}\n").removesuffix(f"\n{own}").removesuffix(f" {own}").strip()
        for known in _SOURCE_INSTRUCTIONS:
            bare = bare.removeprefix(known).removesuffix(known).strip()
    # The caller looks for its problem in the prompt, so a text with no instruction keeps even its padding.
    return text if bare == text.strip() else bare


def make_prompt(problem: str, options: Wording, own_system: str = "") -> Messages:
    """Chat messages that hold the bare problem verbatim, its own system message, and the instruction once."""
    instruction = (options.instruction or "").strip()  # A recipe's bare `instruction:` is None.
    content = strip_instructions(problem, instruction)
    system = options.system_prompt or ""
    if own_system not in system:
        system = own_system if system in own_system else f"{system}\n\n{own_system}"
    if instruction not in content and instruction not in system:
        content = f"{content}\n\n{instruction}"
    return [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": content}]


def for_model(tokenizer: Any, messages: Messages, chat: bool = True) -> Messages | str:
    """The messages, or else their text. A base model has no template to open its turn, so a blank line does that."""
    if chat and tokenizer.chat_template:
        return messages
    return plain_text(messages) + ("" if tokenizer.chat_template else PLAIN_ENDING)


def plain_text(messages: Messages) -> str:
    return "\n\n".join(message["content"] for message in messages)


def as_request(text: str, chat: bool) -> Prompt:
    return [{"role": "user", "content": text}] if chat else text + PLAIN_ENDING


def render(tokenizer: Any, prompt: Prompt, template_kwargs: dict[str, Any] | None) -> str:
    """A prompt as the model sees it."""
    if isinstance(prompt, str):
        return prompt
    if _reads_only_parts(tokenizer, str(tokenizer.chat_template)):
        prompt = [_in_parts(message) for message in prompt]
    options = {"add_generation_prompt": True, "tokenize": False} | (template_kwargs or {})
    return str(tokenizer.apply_chat_template(prompt, **options))


@lru_cache(maxsize=8)
def _reads_only_parts(tokenizer: Any, template: str) -> bool:
    """The template of a model that also takes images may lose a message that is plain text, or fail on it."""
    from jinja2 import TemplateError

    def shows(message: dict[str, Any]) -> bool:
        try:
            return "A question" in tokenizer.apply_chat_template([message], tokenize=False)
        except (TemplateError, TypeError):
            return False

    message = {"role": "user", "content": "A question"}
    return not shows(message) and shows(_in_parts(message))


def _in_parts(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def request_kwargs(request: Prompt, template_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """For any reply but a solution. It is written without thinking, and the request may have begun it."""
    begun = not isinstance(request, str) and request[-1]["role"] == "assistant"
    turn = {"add_generation_prompt": not begun, "continue_final_message": begun}
    return (template_kwargs or {}) | turn | {"enable_thinking": False}


def token_ids(tokenizer: Any, prompts: list[Any], template_kwargs: dict[str, Any] | None) -> list[list[int]]:
    """Of prompts that are all chats or all plain. A chat template writes its special tokens itself."""
    texts, plain = [render(tokenizer, prompt, template_kwargs) for prompt in prompts], isinstance(prompts[0], str)
    encoded = tokenizer(texts, add_special_tokens=plain, verbose=False)["input_ids"]
    # A text to which the template was applied beforehand has its own first token.
    return [ids[1:] if plain and ids[:2] == [tokenizer.bos_token_id] * 2 else ids for ids in encoded]


def count_tokens(tokenizer: Any, prompts: list[Any], template_kwargs: dict[str, Any] | None) -> list[int]:
    return [len(ids) for ids in token_ids(tokenizer, prompts, template_kwargs)]
