"""How many tokens a method's rounds take."""

from typing import Any

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._prompts import count_tokens, request_kwargs
from clpo_trl.methods import Needs

_BLANK = {"prompt": "", "solution": "0"}


def room_for(needs: Needs, args: CLPOConfig, tokenizer: Any, max_length: float) -> int:
    """The most that a request of the method's own and its reply take, beyond the problem."""
    rooms = [0]
    for name, its in needs.rounds.items():
        if its.request or its.quoted:
            request = its.request(_BLANK, bool(tokenizer.chat_template)) if its.request else ""
            (words,) = count_tokens(tokenizer, [request], request_kwargs(request, args.chat_template_kwargs))
            rooms.append(words + its.quoted + (its.max_tokens or args.max_completion_length or 1))
            if rooms[-1] >= max_length:
                raise InputError(
                    f"No {name} would fit: its request and its reply take {rooms[-1]} tokens beyond the problem, and "
                    f"the model takes {max_length} in all. Lower {its.limited_by}, or raise vllm_max_model_length."
                )
    return max(rooms)
