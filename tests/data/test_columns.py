import pytest

from clpo_trl import InputError, load_problems
from clpo_trl._evaluation.benchmarks import Spec, load_benchmark

CHAT = [{"role": "user", "content": "Q?"}]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": CHAT, "reward_model": {"ground_truth": "1200", "style": "rule"}},
        {"prompt": "Q?", "solution": "1200", "source_prompt": CHAT},
        {"prompt": str(CHAT), "reward_model": "{'ground_truth': '1200'}"},
        {"prompt": "Q?", "reward_model.ground_truth": "1200"},
        {"prompt": [{"role": "user", "content": [{"type": "text", "text": "Q?"}]}], "solution": 1200},
        {"question": "Q?", "answer": "600 * 2 = <<600*2=1200>>1200\n#### 1,200"},
        {"problem": "Q?", "solution": "So it is \\boxed{7}.", "answer": "1200"},
        {"problem": "Q?", "solution": "Not \\boxed{7} but $\\boxed{1200}$."},
        {"question": "Q?", "solution": ["Worked."], "final_answer": ["1200"], "context": None, "image_1": None},
        {"question": "Q?", "final_answer": "['1200']"},
        {"input": "Q?", "target": 1200.0},
        {" Problem ": "Q?", "Final Answer": "1200"},
        {"problem": "Q?", "solution": "1200", "original": "P?", "prompt": "Other", "accuracy": 0.5},
        {"messages": CHAT, "answer": 1200},
        {"messages": [*CHAT, {"role": "assistant", "content": "So \\boxed{1200}."}]},
        {"conversations": [{"from": "human", "value": "Q?"}, {"from": "gpt", "value": "#### 1200"}]},
        {"context": "Q?", "context_messages": CHAT, "answer": 1200},
        {"prompt": [{"from": "user", "value": "Q?"}], "gt_answer": 1200},
        [{"from": "human", "value": "Q?"}, {"from": "assistant", "ground_truth": {"value": "1200"}}],
        {"instruction": "Q?", "input": "", "output": "1200"},
        {"instruction": "Q?", "output": "1200"},
        {"instruction": "Q?", "question": "Q?", "answer": 1200},
        {"question": "Q?", "answer": "1200 (jars)", "a": 1200, "b": 3},
    ],
)
def test_usual_schemas(write, pairs, row):
    assert pairs(write([row])) == [("Q?", "1200")]


def test_body_and_question(write, pairs):
    path = write([{"Body": body, "Question": "How many?", "Answer": 2.0} for body in ("Al has 2.", "If Al has 2")])
    assert pairs(path) == [("Al has 2. How many?", "2"), ("If Al has 2, How many?", "2")]


def test_choices_are_part_of_the_problem(write, pairs):
    path = write([{"question": "Q?", "options": ["x", "y"], "answer": answer} for answer in ("B", "y")])
    assert pairs(path) == [("Q?\n\nA. x\nB. y", "B"), ("Q?\n\n- x\n- y", "y")]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"instruction": "Double it.", "input": 21}, "Double it.\n\n21"),
        ({"instruction": "Is 21 odd?", "input": "21"}, "Is 21 odd?\n\n21"),
        ({"instruction": "Read.", "passage": "Al has 2.", "question": "How many?"}, "Read.\n\nAl has 2.\n\nHow many?"),
        ({"instruction": "Be brief.", "problem": "How many?"}, "Be brief.\n\nHow many?"),
        ({"table": [["a", "b"], [1, 2]], "problem": "Sum?"}, '[["a", "b"], [1, 2]]\n\nSum?'),
        ({"instruction": "Add.", "input": {"a": 1, "b": 2}}, 'Add.\n\n{"a": 1, "b": 2}'),
        ({"problem": None, "question": "How many?"}, "How many?"),
    ],
)
def test_no_part_of_a_problem_is_lost(write, pairs, row, problem):
    assert pairs(write([row | {"answer": 1}])) == [(problem, "1")]


@pytest.mark.parametrize("in_a_chat", [False, True])
@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>system\nBe good.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant<|end_header_id|>",
        "<｜begin▁of▁sentence｜><｜User｜>{}<｜Assistant｜><think>\n",
        "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "<|system|>\nBe good.</s>\n<|user|>\n{}</s>\n<|assistant|>\n",
        "<s>[INST] <<SYS>>\nBe good.\n<</SYS>>\n\n{} [/INST]",
        "A talk between User and Assistant. User: {}\nAssistant: Let me see.\n<think>",
        "\n\nHuman: {}\n\nAssistant:",
        "Do the task.\n\n### Instruction:\n{}\n\n### Response:\n",
    ],
)
def test_a_chat_template_is_taken_off(write, pairs, template, in_a_chat):
    text = template.format("Is 1 < 2?\nSay.")
    prompt = [{"role": "user", "content": text}] if in_a_chat else text
    assert pairs(write([{"prompt": prompt, "answer": 1}])) == [("Is 1 < 2?\nSay.", "1")]


@pytest.mark.parametrize(
    "text", ["User: hi\nAssistant: hello\nCount the words:", "How long is the token <|user|>?", "Find <|a|> if a = 2:"]
)
def test_a_problem_about_a_chat_stays_whole(write, pairs, text):
    assert pairs(write([{"problem": text, "answer": 1}])) == [(text, "1")]


RULE = "Count modulo 7."


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [{"role": "system", "content": RULE}, *CHAT]},
        {"conversations": [{"from": "system", "value": RULE}, {"from": "human", "value": "Q?"}]},
        {"problem": "Q?", "prompt": [{"role": "developer", "content": RULE}, *CHAT]},
        {"question": "Q?", "System Prompt": RULE},
        {"prompt": f"<|im_start|>system\n{RULE}<|im_end|>\n<|im_start|>user\nQ?<|im_end|>\n<|im_start|>assistant\n"},
        {"prompt": f"<s>[INST] <<SYS>>\n{RULE}\n<</SYS>>\n\nQ? [/INST]"},
        {"prompt": f"{RULE}\n\nUser: Q?\nAssistant:"},
    ],
)
@pytest.mark.parametrize(("own", "system"), [(None, RULE), (RULE, RULE), ("Be brief.", f"Be brief.\n\n{RULE}")])
def test_a_system_message_is_part_of_the_problem(write, row, own, system):
    (loaded,) = load_problems(write([row | {"answer": 1}]), instruction="", system_prompt=own)
    assert (loaded["prompt"], loaded["problem"]) == ([{"role": "system", "content": system}, *CHAT], "Q?")


def test_a_system_message_tells_problems_apart_in_training_and_in_evaluation(write):
    rows = [{"prompt": [{"role": "system", "content": f"Modulo {n}."}, *CHAT], "answer": 11 % n} for n in (7, 9)]
    path = write(rows)
    assert load_problems(path)["solution"] == ["4", "2"]
    problems = load_benchmark(Spec("mine", str(path))).problems
    assert [(one.text, one.gold) for one in problems] == [("Modulo 7.\n\nQ?", "4"), ("Modulo 9.\n\nQ?", "2")]


def test_a_system_message_can_be_left_out(write):
    path = write([{"prompt": [{"role": "system", "content": RULE}, *CHAT], "answer": 1}])
    assert load_problems(path, problem_column="prompt.1", instruction="")["prompt"] == [CHAT]


def test_named_columns_win(write, pairs):
    path = write([{"problem": "no", "answer": "0", "Task": {"Text": "Q?"}, "golds": ["1", "2"]}])
    assert pairs(path, problem_column="task.text", solution_column="golds.1") == [("Q?", "2")]


@pytest.mark.parametrize(
    ("value", "gold"),
    [
        (27.0, "27"),
        ("27.0", "27"),
        (100.0, "100"),
        (0, "0"),
        (-0.0, "0"),
        (0.1 + 0.2, "0.3"),
        (1e-7, "0.0000001"),
        (6.02e23, "6.02e23"),
        (10**30 + 1, "1" + "0" * 29 + "1"),
        ("1" + "0" * 29 + "1.0", "1" + "0" * 29 + "1"),
        ("025", "025"),
        ("−3", "-3"),
        ("1,2", "1,2"),
        ("[2,5]", "[2,5]"),
        (False, "False"),
        ([1, 2.5], "[1, 2.5]"),
        ("\frac{1}{2}", "\\frac{1}{2}"),
        ("no real solutions", "no real solutions"),
    ],
)
def test_golds_are_text(write, pairs, value, gold):
    assert pairs(write([{"problem": "Q?", "answer": value}])) == [("Q?", gold)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Q?", "answer": 1}, "the problem is empty"),
        ({"problem": None, "answer": 1}, "the problem is empty"),
        ({"problem": 5, "answer": 1}, "no text"),
        ({"problem": "Q \ud83d?", "answer": 1}, "half of"),
        ({"prompt": CHAT * 2, "answer": 1}, "2 user messages"),
        ({"problem": "Q?", "answer": "['1' '2']"}, "flattened to text"),
    ],
)
def test_a_bad_row_is_named_with_its_fix(write, pairs, row, message):
    with pytest.raises(InputError, match=rf"problems\.jsonl, line 2: .*{message}"):
        pairs(write([{"problem": "Fine?", "answer": 1}, row]))


def test_a_mistyped_column_option_is_not_replaced_by_a_guess(write, pairs):
    with pytest.raises(InputError, match=r"no column 'anwser'.*'problem', 'answer'"):
        pairs(write([{"problem": "Q?", "answer": 1}]), solution_column="anwser")
