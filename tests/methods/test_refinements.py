"""Which refinements are unfit to train on, and how a trace is fitted to its prompt."""

import json

import pytest

from clpo_trl._sampling.reader import Reader
from clpo_trl.methods._refining import only_copies, speaks_of_the_critique
from tests.shared_data import shared_file
from tests.tiny import tiny_tokenizer

KETTLE = "A kettle holds 9 cups. Nadia pours out four. How many are left?"


@pytest.mark.parametrize(
    ("question", "refinement", "gold", "copies"),
    [
        (KETTLE, "5", "5", True),
        (KETTLE, "Answer: \\boxed{5}", "5", True),
        (KETTLE, "Step 1: after careful thought about the kettle, it is clear that five cups must remain.", "5", True),
        (KETTLE, f"{KETTLE} The answer is 5.", "5", True),
        (KETTLE, "1. Read it.\n2. Simplify.\nStep 3: Conclude. Answer: 5", "5", True),
        ("What is 9 - 4?", "We want 9 - 4. It is 5.", "5", True),
        (KETTLE, "9 - 4 = 5", "5", False),
        (KETTLE, "9 cups - 4 cups = 5 cups", "5", False),
        (KETTLE, "Subtract 4 from 9 to get 5.", "5", False),
        (KETTLE, "Nine less four leaves 5.", "5", False),
        (KETTLE, "It passes the tests.", "5", False),
        (KETTLE, "5", None, False),
        ("Share 1 cake among 2 people.", "\\boxed{\\frac{1}{2}}", "\\frac{1}{2}", True),
        ("Ann has 5 pens and buys none. How many has she?", "She has 5.", "5", True),
        ("How many legs have a cat and a hen?", "4 + 2 = 6", "6", False),
        ("Which gas do plants take in?", "The answer is carbon dioxide.", "carbon dioxide", True),
        (
            "Which gas do plants take in?",
            "Leaves build sugar from light, water and a gas that enters through small pores: carbon dioxide.",
            "carbon dioxide",
            False,
        ),
    ],
)
def test_a_copy_of_the_gold(question, refinement, gold, copies):
    assert only_copies(question, refinement, gold) == copies


@pytest.mark.parametrize(
    ("question", "refinement", "speaks"),
    [
        (KETTLE, "As the Critique notes, 9 - 4 = 5.", True),
        (KETTLE, "I apologize for the error. 9 - 4 = 5.", True),
        (KETTLE, "<think>My previous attempt added them.</think>9 - 4 = 5", True),
        (KETTLE, "The attempt is wrong, since 9 - 4 = 5.", True),
        (KETTLE, "The given answer is 5, and 9 - 4 agrees.", True),
        (KETTLE, "Sorry, I made a mistake before. 9 - 4 = 5.", True),
        (KETTLE, "You're right. Here is the corrected solution: 9 - 4 = 5.", True),
        (KETTLE, "<think>I get 9 + 4 = 13, but I am told it is 5.</think>Answer: 5", True),
        (KETTLE, "We are told that it holds 9, and the result is supposed to be whole: 9 - 4 = 5.", False),
        ("Mix 2 L with 3 L. Put your answer last.", "The initial solution has 2 L. 'Put your answer last': 5", False),
        (KETTLE, "Wait, I made a mistake. Let me attempt it again, at the critical point: 9 - 4 = 5.", False),
        (KETTLE, "Of the given answer choices, the correct answer is 5.", False),
        ("A feedback loop doubles 2. What comes out?", "The feedback gives 2 * 2 = 4.", False),
    ],
)
def test_a_word_of_the_critique(question, refinement, speaks):
    assert speaks_of_the_critique(question, refinement, "5") == speaks


def going_on_from(prompt, trace):
    tokenizer = tiny_tokenizer()
    return tokenizer.decode(Reader(tokenizer, []).as_turn(tokenizer.encode(prompt), trace)).removesuffix("<|im_end|>")


@pytest.mark.parametrize(
    ("prompt", "trace"),
    [
        ("assistant\n", "<think>\nHm.\n</think>\n\nFive."),
        ("assistant\n<think>\n", "Hm.\n</think>\n\nFive."),
        ("assistant\n<think>\n\n</think>\n\n", "Five."),
    ],
)
def test_a_trace_goes_on_from_where_its_prompt_ends(prompt, trace):
    assert going_on_from(prompt, "<think>\nHm.\n</think>\n\nFive.") == trace


def test_a_trace_without_thinking_closes_what_the_prompt_has_opened():
    assert going_on_from("assistant\n<think>\n", "Five.") == "\n</think>\n\nFive."


@pytest.mark.parametrize("name", ["answer_line_math", "boxed_groups_of_8_math", "gsm8k_gpt3", "think_math"])
def test_real_solutions_that_saw_no_critique_are_seldom_rejected(name):
    rows = map(json.loads, shared_file(f"completions/{name}.jsonl").read_text().splitlines())
    right = [(row["problem"], row["completion"], row["gold"]) for row in rows if row["correct"]]
    rejected = [its for its in right if only_copies(*its) or speaks_of_the_critique(*its)]
    print(name, len(rejected), len(right), sum(only_copies(*its) for its in rejected))
    assert len(rejected) <= 0.03 * len(right)
