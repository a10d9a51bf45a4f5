"""Write a method of your own: what is sampled for a problem, and what is trained on. See `docs/own-method.md`.

Each module here whose name has no underscore is a built-in method, and its name is the value of the option `method`.
"""

from clpo_trl._questions import Problem, question_of, with_question
from clpo_trl.methods._context import Context
from clpo_trl.methods._method import Method, Needs, Round
from clpo_trl.methods._records import Completion, Difficulty, Group, Lot, Reply, Row, Sample

__all__ = [
    "Completion",
    "Context",
    "Difficulty",
    "Group",
    "Lot",
    "Method",
    "Needs",
    "Problem",
    "Reply",
    "Round",
    "Row",
    "Sample",
    "question_of",
    "with_question",
]
