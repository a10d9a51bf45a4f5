"""From a problem to the text that the model sees. Training and evaluation both build their prompts here."""

from typing import Any, Protocol

Messages = list[dict[str, str]]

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
    bare = text.strip()
    while True:
        before = bare
        # The user's own may be a word, such as "Solve", that the problem itself starts with. So it must stand apart.
        if own:
            bare = bare.removeprefix(f"{own}\n").removesuffix(f"\n{own}").removesuffix(f" {own}").strip()
        for known in _SOURCE_INSTRUCTIONS:
            bare = bare.removeprefix(known).removesuffix(known).strip()
        if bare == before:
            # The caller looks for its problem in the prompt, so a text with no instruction keeps even its padding.
            return text if bare == text.strip() else bare


def make_prompt(problem: str, options: Wording) -> Messages:
    """Chat messages that hold the bare problem verbatim, and the instruction once."""
    instruction = (options.instruction or "").strip()  # A recipe's bare `instruction:` is None.
    content = strip_instructions(problem, instruction)
    if instruction not in content and instruction not in (options.system_prompt or ""):
        content = f"{content}\n\n{instruction}"
    system = [{"role": "system", "content": options.system_prompt}] if options.system_prompt else []
    return [*system, {"role": "user", "content": content}]


def for_model(tokenizer: Any, messages: Messages, chat: bool = True) -> Messages | str:
    """The messages, or else their text. A base model has no template to open its turn, so a blank line does that."""
    if chat and tokenizer.chat_template:
        return messages
    return plain_text(messages) + ("" if tokenizer.chat_template else PLAIN_ENDING)


def plain_text(messages: Messages) -> str:
    return "\n\n".join(message["content"] for message in messages)


def render(tokenizer: Any, prompt: Any, template_kwargs: dict[str, Any] | None) -> str:
    """A prompt as the model sees it."""
    if isinstance(prompt, str):
        return prompt
    options = {"add_generation_prompt": True, "tokenize": False} | (template_kwargs or {})
    return str(tokenizer.apply_chat_template(prompt, **options))


def request_kwargs(request: Any, template_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """For any reply but a solution. It is written without thinking, and the request may have begun it."""
    begun = not isinstance(request, str) and request[-1]["role"] == "assistant"
    turn = {"add_generation_prompt": not begun, "continue_final_message": begun}
    return (template_kwargs or {}) | turn | {"enable_thinking": False}


def token_ids(tokenizer: Any, prompts: list[Any], template_kwargs: dict[str, Any] | None) -> list[list[int]]:
    """Of prompts that are all chats or all plain. A chat template writes its special tokens itself."""
    texts = [render(tokenizer, prompt, template_kwargs) for prompt in prompts]
    return tokenizer(texts, add_special_tokens=isinstance(prompts[0], str), verbose=False)["input_ids"]


def count_tokens(tokenizer: Any, prompts: list[Any], template_kwargs: dict[str, Any] | None) -> list[int]:
    return [len(ids) for ids in token_ids(tokenizer, prompts, template_kwargs)]
