"""The verifier: drop the thinking, extract the declared answer, compare it with the gold.

Nothing here imports torch, and sympy is imported only in the worker process.
"""

from clpo_trl._grading.declarations import last_boxed
from clpo_trl._grading.extraction import extract_answer, strip_thinking
from clpo_trl._grading.reward import Outcome, grade, math_reward
from clpo_trl._grading.worker import self_check

__all__ = ["Outcome", "extract_answer", "grade", "last_boxed", "math_reward", "self_check", "strip_thinking"]
