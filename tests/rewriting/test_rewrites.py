"""Asking for a rewrite, reading the reply, and judging it."""

import json
import re
from types import SimpleNamespace

import pytest

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl.methods import Difficulty, Reply
from clpo_trl.methods._rewriting.checks import Checks
from clpo_trl.methods._rewriting.prompts import Prompting
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest
from tests import scripted
from tests.rewriting import QUESTION, verdict
from tests.rig import ROOT
from tests.scripted import MIXED, dataset, settings


def request(question=QUESTION, solution="12", difficulty=Difficulty.HARD):
    return RewriteRequest({"solution": solution}, question, difficulty)


def prompts(simplify=None, show_answer=True, chat=True, keep_question=False, begin_reply=False):
    method = Prompting(
        simplify_template=simplify,
        rewrite_show_answer=show_answer,
        rewrite_max_completion_length=321,
        rewrite_keep_question=keep_question,
        rewriter="policy" if begin_reply else "teacher",
    )
    return SimpleNamespace(
        ask=lambda request: method.prompt_for(request, chat),
        read=lambda request, reply, truncated: method.draft_of(request, Reply(reply, truncated), chat),
    )


def test_a_request_suits_any_task_states_the_limit_and_holds_no_example():
    hard, medium = (prompts().ask(request(difficulty=level)) for level in (Difficulty.HARD, Difficulty.MEDIUM))
    assert hard != medium
    for (turn,) in (hard, medium):
        assert QUESTION in turn["content"] and "math" not in turn["content"].lower()
        assert sorted(re.findall(r"\d+", turn["content"].replace(QUESTION, ""))) == ["12", "321"]


def test_the_shared_cases_get_their_verdicts():
    path = ROOT.parent / "shared" / "cases" / "rewrites.jsonl"
    if not path.exists():
        pytest.skip("../shared/cases is absent")
    for case in map(json.loads, path.read_text().splitlines()):
        columns = {name: cell for name, cell in case.items() if name not in ("question", "rewrite", "solution")}
        asked = RewriteRequest({"solution": case["solution"], **columns}, case["question"], Difficulty.HARD)
        draft = prompts().read(asked, f"<problem>{case['rewrite']}</problem>", truncated=False)
        draft = Checks(lambda *_: True, (), False).checked(asked, draft)
        assert (draft.rejection is None) == case["accepted"], (case, draft)


def test_a_hidden_or_missing_answer_is_not_in_the_request():
    assert "12" not in str(prompts(show_answer=False).ask(request()))
    assert "Secret" not in str(prompts().ask(request(solution=None)))


def test_a_template_takes_braces_and_backslashes_as_text():
    question = r"Is \frac{1}{2} in {answer} or \1?"
    asked = prompts(r"\boxed{} {question} -> {answer}", chat=False).ask(request(question))
    assert asked == rf"\boxed{{}} {question} -> 12"


@pytest.mark.parametrize(
    ("reply", "truncated", "expected"),
    [
        ("Sure! <problem> Why? </problem> Done.", False, Draft("Why?")),
        ("<think><problem>Draft?</problem></think><problem>Find x.</problem>", False, Draft("Find x.")),
        ("<problem>Draft?</problem> hmm </think><problem>求 x。</problem>", False, Draft("求 x。")),
        ("<think><problem>Draft?</problem>", False, "cut_off"),
        ("maybe <problem>Draft?</problem> but", True, "cut_off"),
        ("<problem>How ma", True, "cut_off"),
        ("How many?", False, "unparseable"),
        ("<problem>How many?", False, "unparseable"),
        ("<problem><problem>How many?</problem>", False, "unparseable"),
        ("<problem>Ann has 7 figs.</problem>", False, "no_question"),
        ("<problem>Ann has 7 figs to give away, and a list of friends.</problem>", False, "no_question"),
        ("<problem>Ann has 7 figs and 5 figs. Give their number.</problem>", False, "accepted"),
        ("<problem>Add Ann's 7 and 5 figs and write the sum.</problem>", False, "accepted"),
        ("<problem>Ann has 7 and 5 figs. We need to find their number.</problem>", False, "accepted"),
        ("<problem>Ann has 7 and 5 figs. Find out their number.</problem>", False, "accepted"),
        ("<problem>She wants to find out how many she has.</problem>", False, "no_question"),
        ("", False, Draft("")),
    ],
)
def test_reading_a_reply(reply, truncated, expected):
    draft = prompts().read(request(), reply, truncated=truncated)
    assert (draft.rejection or "accepted" if isinstance(expected, str) else draft) == expected


def test_a_base_model_may_run_on_after_its_closing_tag():
    assert prompts(chat=False).read(request(), "<problem>Why?</problem>\n\nProb", truncated=True) == Draft("Why?")


@pytest.mark.parametrize(
    ("reply", "truncated", "expected"),
    [
        (" Why? </problem>", False, Draft("Why?")),
        ("Why?</problem> Or: <problem>How", True, Draft("Why?")),
        ("<problem>Why?</problem>", False, Draft("Why?")),
        ("Why?", False, Draft("Why?")),
        ("Why", True, Draft("Why", "cut_off")),
    ],
)
def test_reading_a_reply_that_was_begun(reply, truncated, expected):
    assert prompts(begin_reply=True).read(request(), reply, truncated=truncated) == expected


def test_the_policy_goes_on_from_the_opening_tag(tiny_model, tmp_path):
    sampler = CLPOTrainer(tiny_model, scripted.verdict, CLPOConfig(**settings(tmp_path)), dataset(MIXED))._sampler
    asked = [prompts(begin_reply=True).ask(request()), prompts("Reword {question}", begin_reply=True).ask(request())]
    begun, own = sampler.tokenizer.batch_decode([sampler.encode(one, is_solution=False) for one in asked])
    assert begun.endswith("question:\n\n<problem>") and "<problem>" not in own
    assert own.partition(QUESTION)[2].count("assistant") == 1
    assert prompts(chat=False, begin_reply=True).ask(request()).endswith("question:\n\n<problem>")


@pytest.mark.parametrize(
    ("story", "question"),
    [
        ("Ann has 7.5 figs. She buys 5 .", " How many has she ? Round it."),
        ("Mrs. Hilt has 7 figs.", " If Mr. J. Lee takes 2, how many has Dr. Ann?"),
        ("Ann gave 7 figs to Al.", " How many has he?"),
        ("Let $x = 3$.", "\nFind $x^2$."),
        ("安有7个。又买5个。", "共有多少？"),
    ],
)
def test_a_kept_question_is_hidden_and_put_back(story, question):
    keeping, asked = prompts(keep_question=True, begin_reply=True), request(story + question)
    text = keeping.ask(asked)[0]["content"]
    assert text.startswith(f"<text>{story}</text>") and question.strip() not in text and "12" not in text
    assert keeping.read(asked, "New.</text>", truncated=False) == Draft(f"New.{question}")
    assert keeping.read(asked, "New</text>", truncated=False) == Draft(f"New{story[-1]}{question}")
    assert keeping.read(asked, "New. And why?</text>", truncated=False).rejection == "parts_changed"
    assert keeping.read(asked, " </text>", truncated=False) == Draft("")


@pytest.mark.parametrize("question", ["How many figs are 7 and 5?", "Find x. It is 7 + 5.", "Sort a list. Be quick."])
def test_a_problem_with_no_story_before_its_question_is_rewritten_whole(question):
    assert prompts(keep_question=True).ask(request(question)) == prompts().ask(request(question))


def test_a_template_gets_the_question_too():
    assert QUESTION in prompts("Reword {question}", chat=False, keep_question=True).ask(request())


def test_a_template_without_the_tag_takes_the_whole_reply():
    assert prompts("Reword {question}").read(request(), " 3 +4 ", truncated=False) == Draft("3 +4")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann owns 7 figs. She gets 5. How many now?", "accepted"),
        ("In 2012 Ann had 7 figs at $0.12 each, and got 5. How many?", "numbers_changed"),
        (" \n", "empty"),
        ("ann has 7 figs and  buys 5 more.\nHow many has she", "unchanged"),
        ("Ann has 7 figs, and buys 5 more. How many has she?", "unchanged"),
        ("Ann has 7 figs.<|im_end|> How many?", "unparseable"),
        ("Ann has 7 figs and gets 5. <question>How many?", "unparseable"),
        ("Ann has 7 “figs” and buys 5 more. How many has she?", "unchanged"),
        ("</think>Ann has 7 figs. How many?", "unparseable"),
        ("How many? " * 30, "too_long"),
        ("Ann has 7 and 5, so 12 figs. How many?", "leak"),
        ("Ann ends with twelve figs. How many?", "leak"),
        ("Ann ends with 12.0 figs. How many?", "leak"),
        ("Ann has 7 and gets 5. How many?\n**Answer:** 13", "leak"),
        (r"Ann has 7 and gets 5. How many? \boxed{13}", "leak"),
        ("Ann has 7 + 5 = 13 figs. How many?", "leak"),
        ("Ann has 7 ripe figs + 5 = 13 figs. How many?", "leak"),
        ("Ann has 7 – 5 = 2 figs. How many?", "leak"),
        ("Ann has 7 figs + 5 figs. How many?", "accepted"),
        ("安有7个，又买5个，共12个。多少？", "leak"),
    ],
)
def test_verdicts(text, expected):
    assert verdict(text) == expected


@pytest.mark.parametrize(
    ("question", "solution", "text", "expected"),
    [
        ("36 pens go in 6 boxes. How many each?", "6", "6 boxes share 36 pens. How many each?", "accepted"),
        ("36 pens go in six boxes. How many each?", "6", "6 boxes share 36 pens. How many each?", "accepted"),
        ("36 pens go in 6 boxes. How many pens each?", "6", "6 boxes hold 6 pens of 36. How many each?", "leak"),
        ("What is 5 - 4?", "1", "Take one number, 4, from 5. What is left?", "accepted"),
        ("What is 500 * 25?", 12500, "Is it 12,500?", "leak"),
        ("What is 9 * 5?", 45.0, "Is it forty-five?", "leak"),
        ("What is 3 - 17?", "-14", "Is it −14?", "leak"),
        ("Halve three quarters.", r"\frac{3}{8}", "Halve 3/4 to get 3/8.", "leak"),
        ("Halve three quarters.", r"\frac{3}{8}", "Halve 3/4, not 13/8.", "accepted"),
        ("Root of 45?", r"3\sqrt{5}", r"Is $3 \sqrt 5$ the root of 45?", "leak"),
        *(
            ("8 carts have 3 wheels each. How many wheels?", gold, "8 carts have 24 wheels. How many wheels?", "leak")
            for gold in (r"\boxed{\textbf{24}}", r"\boxed{24\,\mathrm{cm}}", "24 cm^2", "x=24", "24 wheels")
        ),
        ("A coin is tossed. What chance of heads?", r"\frac12", "A coin shows heads at 0.5. What chance?", "leak"),
        ("A coin is tossed. What chance of heads?", "0.5", "A coin shows heads at 1/2. What chance?", "leak"),
        ("Tom has 9 pens and loses 7. How many now?", "2", "Tom loses 7 of 9 pens, leaving 2. How many now?", "leak"),
        ("A dozen eggs cost $1 each. What price?", "12", "12 eggs cost $1 each. What price?", "accepted"),
        ("50 g of brine is 10% salt. How much salt?", "5", "Take this solution: 50 g, 10% salt. How much?", "accepted"),
        ("Which option?", "A", "Pick a letter.", "accepted"),
        ("If the answer is p/q, find p+q.", "9", "The answer is p/q. Find p+q.", "accepted"),
        ("What is 2 + 2?", None, "Add two to 2.", "accepted"),
    ],
)
def test_only_a_new_mention_of_the_gold_is_a_leak(question, solution, text, expected):
    assert verdict(text, question, solution, new_numbers=True) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann has seven figs and gets 5. How many?", "accepted"),
        ("Ann has 7 figs and gets more. How many?", "numbers_changed"),
        ("Ann has 7 figs, gets 5 and eats 3. How many?", "numbers_changed"),
    ],
)
def test_same_numbers(text, expected):
    assert verdict(text, same_numbers=True) == expected
    assert verdict(text, new_numbers=True) == "accepted"


SHED = "A shed holds 14 red boxes and 6 pails. Lee takes 3 out. How many boxes stay in the shed?"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A shed holds 6 red boxes and 14 pails. Lee takes 3 out. How many boxes stay?", "roles_changed"),
        ("A shed holds 14 red boxes and 6 pails. Lee takes 3 red boxes out. How many boxes stay?", "accepted"),
        ("A shed holds 6 pails and 14 boxes. Lee takes 3 out. How many red boxes stay?", "accepted"),
        ("A shed holds 14 crates and 6 buckets. Lee takes 3 out. How many crates stay?", "accepted"),
        ("A shed holds 14 red boxes and 6 pails. Of the 14 red boxes, 3 go. How many of them stay?", "accepted"),
        ("A shed holds 14 red boxes and 6 pails. Lee takes 3 out. Count the boxes that stay.", "accepted"),
        ("棚里有14个红箱子和6个桶，拿走3个箱子。还剩多少？", "accepted"),
    ],
)
def test_numbers_keep_their_things(text, expected):
    assert verdict(text, SHED, "11", same_numbers=True) == expected
    assert verdict(text, SHED, "11") == "accepted"


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("A bus had 46 riders. 17 got off. How many stay?", "Of 46 riders, 17 riders got off. How many?", "accepted"),
        ("Al has 9 pears and buys 2 green pears. How many?", "Al has 9 pears and buys 2 pears. How many?", "accepted"),
        ("Al had 9 figs. He ate 2 yesterday. How many?", "Yesterday Al ate 2 figs of 9 figs. How many?", "accepted"),
        ("A pass costs $5. How many for $40?", "A pass costs $5. How many $5 passes does $40 buy?", "accepted"),
        ("Al makes 8 purchases of toys. How many toys?", "Al buys toys 8 times. How many toy purchases?", "accepted"),
        ("Count 14 red jars and 6 red pails.", "Count 6 red jars and 14 red pails.", "roles_changed"),
        ("It takes 1 day to make 8 toys. How fast?", "It takes 8 days to make 1 toy. How fast?", "roles_changed"),
        ("Al is 9, Bo is 4. How much older is he?", "Al is 9, Bo is 4. How much older is Al?", "accepted"),
        ("Al has 3 cats and 3 dogs. How many pets?", "Al has 3 cats and some dogs. How many pets?", "numbers_changed"),
        ("Al has 3 cats and 3 dogs. How many pets?", "Al has three cats and three dogs. How many?", "accepted"),
        ("3 cats eat 2 fish each. How many do the 3 eat?", "3 cats eat 2 fish each. How many in all?", "accepted"),
        ("Solve $x^{2}+3x=10$.", "Find x if x^2 + 3x = 10.", "accepted"),
        ("Solve $a_{1}-3=10$.", "Find a_1 if a_1 − 3 = 10.", "accepted"),
        ("Solve $3x + 4 = 10$.", "Find x if 4 + 3x = 10.", "accepted"),
    ],
)
def test_spelling_a_problem_out_is_neither_a_new_role_nor_a_worked_step(question, text, expected):
    assert verdict(text, question, "999", same_numbers=True) == expected


@pytest.mark.parametrize("comma", ["", ",", "{,}", r",\!", r"\,"])
@pytest.mark.parametrize(
    ("question", "solution", "text", "expected"),
    [
        ("What is 500 * 25?", "12_500", "Is 500 * 25 12500?", "leak"),
        ("What is 500 * 25?", "12500", "Is 500 * 25 12_500?", "leak"),
        ("Halve 25_001.", r"\frac{25_001}{2}", "Is half of it 25_001/2?", "leak"),
        ("Add 1_000 and 2_000.", "9", "Is 1_000 + 2_000 = 2_000?", "leak"),
        ("Count 1_000 figs and 2_000 nuts.", "9", "Count 2_000 figs and 1_000 nuts.", "roles_changed"),
        ("Al has 1000 figs in 1 bag. How many?", "9", "Al got 1_000 figs in 1 bag. How many?", "accepted"),
    ],
)
def test_the_spelling_of_thousands_changes_no_verdict(question, solution, text, expected, comma):
    question, solution, text = (part.replace("_", comma) for part in (question, solution, text))
    assert verdict(text, question, solution, same_numbers=True) == expected
