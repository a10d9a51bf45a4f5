"""A second output head, which scores tokens at the temperature at which rewrites are sampled."""

import functools
import types
from typing import Any

from accelerate.utils import is_peft_model
from trl.trainer.utils import add_fused_lm_head


def add_rewriter_head(policy: Any, temperature: float, in_fp32: bool) -> None:
    """Have the policy take `rewriting=True`. TRL's head has the run's temperature built in, and shares the weights."""
    model = policy.get_base_model() if is_peft_model(policy) else policy
    solving_forward = model.forward
    add_fused_lm_head(model, temperature, in_fp32)
    rewriting_forward = model.forward

    @functools.wraps(type(model).forward)  # `generate` reads the signature
    def forward(self: Any, *inputs: Any, rewriting: bool = False, **options: Any) -> Any:
        return (rewriting_forward if rewriting else solving_forward).__func__(self, *inputs, **options)

    model.forward = types.MethodType(forward, model)
