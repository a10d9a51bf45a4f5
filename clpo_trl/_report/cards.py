"""Pack each rollout's rewrites for the page. `assets/rewrites.js` unpacks them, and reads these names."""

import base64
import json
import zlib

from clpo_trl._report.formulas import split_answer, split_formulas
from clpo_trl._report.runs import LoggedRewrite


def pack(rewrites: list[LoggedRewrite]) -> str:
    rows = [
        {
            "rollout": rewrite.rollout,
            "difficulty": rewrite.difficulty,
            "fate": rewrite.fate,
            "group": rewrite.group_size,
            "before": rewrite.accuracy,
            "after": rewrite.rewrite_accuracy,
            "original": split_formulas(rewrite.question),
            "rewrite": split_formulas(rewrite.text),
            "solution": None if rewrite.solution is None else split_answer(rewrite.solution),
        }
        for rewrite in rewrites
    ]
    return base64.b64encode(zlib.compress(json.dumps(rows, separators=(",", ":")).encode())).decode()
