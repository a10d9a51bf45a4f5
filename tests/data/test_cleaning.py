import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl._data import DataOptions, load_problems
from clpo_trl._errors import InputError
from clpo_trl._prompts import make_prompt

DAPO = (
    "Solve the following math problem step by step. The last line of your response should be of the form Answer: "
    "$Answer (without quotes) where $Answer is the answer to the problem.\n\n{}\n\n"
    'Remember to put your answer on its own line after "Answer:".'
)
QWEN = "{}\nPlease reason step by step, and put your final answer within \\boxed{{}}."


@pytest.fixture
def load(write):
    def load(*pairs, count_tokens=None, **options):
        path = write([{"problem": problem, "answer": answer} for problem, answer in pairs])
        return load_problems(DataOptions(dataset_name=str(path), **options), count_tokens)

    return load


def characters(prompts):
    return [len(prompt[-1]["content"]) for prompt in prompts]


@pytest.mark.parametrize("wrapper", ["{}", DAPO, QWEN, "{}\n\nBe brief.", "Be brief.\n{} Be brief."])
def test_the_recipes_instruction_replaces_the_sources(load, wrapper):
    options = {"instruction": "Be brief.", "system_prompt": "S"}
    prompt = [{"role": "system", "content": "S"}, {"role": "user", "content": "Q?\n\nBe brief."}]
    assert load((wrapper.format("Q?"), 1), **options).rows == [{"prompt": prompt, "problem": "Q?", "solution": "1"}]
    assert make_prompt(wrapper.format("Q?"), DataOptions(**options)) == prompt


@pytest.mark.parametrize("instruction", ["", None])
def test_no_instruction(instruction):
    assert make_prompt(DAPO.format("Q?"), DataOptions(instruction=instruction)) == [{"role": "user", "content": "Q?"}]


def test_an_instruction_that_is_a_word_of_the_problem_stays_in_it():
    assert make_prompt("Solve x = 1.", DataOptions(instruction="Solve"))[0]["content"] == "Solve x = 1."


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(min_size=1))
def test_a_prompt_holds_the_problem_verbatim_and_one_instruction(problem):
    options = DataOptions()
    content = make_prompt(problem, options)[0]["content"]
    assert content == f"{problem}\n\n{options.instruction}"
    assert make_prompt(content, options)[0]["content"].count(options.instruction) == 1


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("Find $A B + 1$.", "Find  $AB+1$.\n", 1),
        ("Find $\\sin x$ for 1, 2.", "Find\n$\\sin  x$ for 1,2.", 1),
        ("Zoë has 1 2.", "Zoe\u0308 has\u00a01  2.", 1),
        ("Sum 1 2.", "Sum 12.", 2),
        ("Sum 2 1/2.", "Sum 21/2.", 2),
        ("Al has 1. 5 go.", "Al has 1.5 go.", 2),
        ("Sum 1, 200.", "Sum 1,200.", 2),
        ("Spell a round.", "Spell around.", 2),
        ("Find $a$.", "Find $A$.", 2),
        ("if a:\n    b()\n    c()", "if a:\n    b()\nc()", 2),
        ("if a:\n\tb()\nc()", "if a:\n\tb() \nc()", 1),
        ("```\nlen('a b')\n```", "```\nlen('ab')\n```", 2),
    ],
)
def test_repeats_differ_only_in_meaningless_space(load, first, second, kept):
    result = load((first, 1), (second, 1))
    assert (result.counts["kept"], result.counts["repeats"], result.rows[0]["problem"]) == (kept, 2 - kept, first)


@pytest.mark.parametrize(
    ("first", "second", "conflicting"),
    [
        ("27", "27.0", 0),
        ("025", 25, 0),
        ("1,200", 1200, 0),
        ("$\\dfrac{1}{2}$", 0.5, 0),
        ("x + 1", "x+1", 0),
        ("27", "28", 1),
        ("1, 2", "12", 1),
        (2**53, 2**53 + 1, 1),
    ],
)
def test_conflicts(load, first, second, conflicting):
    result = load(("Q?", first), ("Other?", 1), ("Q ?", second), ("Q?", first))
    assert result.counts["conflicting"] == conflicting
    assert [row["problem"] for row in result.rows] == ["Q?", "Other?"][conflicting:]


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ("\frac{1}{2} or \frac12", r"\frac{1}{2} or \frac12"),
        ("\beta \binom{4}{2} \angle A \vec{v}", r"\beta \binom{4}{2} \angle A \vec{v}"),
        ("2 \times \theta \text{ cm} \\left(1\right)", r"2 \times \theta \text{ cm} \left(1\right)"),
        ("$\tan x \to \rho \neq \nabla f$", r"$\tan x \to \rho \neq \nabla f$"),
    ],
)
def test_eaten_commands_are_repaired(load, broken, mended):
    result = load((broken, 1), (mended, 1))
    assert ([row["problem"] for row in result.rows], result.counts["repaired"]) == ([mended], 1)


@pytest.mark.parametrize(
    "text", ["Pick:\tan apple", "Pay $3 for\tan egg and $4 more", "$$\nu = 1$$", "a;\ne=(0,2);\n\tdraw(e);", "x\neq 1"]
)
def test_real_tabs_and_lines_are_left_alone(load, text):
    result = load((text, 1))
    assert (result.rows[0]["problem"], result.counts["repaired"]) == (text, 0)


def test_invisible_characters_go_without_joining_numbers(load):
    assert load(("The fi\x0cve \x1b[31mred\x1b[0m 1\x0c2\x00", 1)).rows[0]["problem"] == "The five red 1 2"


def test_every_row_is_accounted_for(load):
    asked = []

    def count_tokens(prompts):
        asked.extend(prompts)
        return characters(prompts)

    pairs = [("\frac12", 1)] * 1000 + [("B?", 1), ("B?", 2), ("1234567", 1), ("12345678", 1)]
    result = load(*pairs, count_tokens=count_tokens, instruction="", max_prompt_length=7)
    assert len(asked) == 3
    counts = {"read": 1004, "repeats": 1000, "conflicting": 1, "overlong": 1, "kept": 2, "repaired": 1}
    assert +result.counts == counts
    assert result.summary().splitlines()[1:] == [
        "  Problem: 'problem'",
        "  Gold: 'answer'",
        "  1,004 rows read",
        "  1,000 repeats removed",
        "      1 dropped for conflicting answers",
        "      1 dropped as overlong",
        "      1 had broken LaTeX repaired",
        "      2 problems kept",
    ]


def test_nothing_left_says_why(load, write, pairs):
    with pytest.raises(InputError, match=r"conflicting answers, such as '1' \(.*line 1\) and '2' \(.*line 2\)"):
        load(("Q?", 1), ("Q?", 2))
    with pytest.raises(InputError, match=r"shortest has 2\. Raise --max_prompt_length"):
        load(("Q?", 1), count_tokens=characters, instruction="", max_prompt_length=1)
    with pytest.raises(InputError, match="needs a picture"):
        pairs(write([{"Question": "Q?", "Answer": 1, "Picture": "a.png"}]))
    with pytest.raises(InputError, match="--dataset_name"):
        load_problems(DataOptions())
