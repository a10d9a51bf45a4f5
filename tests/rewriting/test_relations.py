"""Rewrites that keep every number and change the story, each beside faithful ones that look like it."""

import itertools
import random

import pytest

from clpo_trl._rewriting.relations import changes_relations
from tests.rewriting.test_rewrites import verdict

STORIES = {
    "Ola has 72 tiles. Each tray holds 8 tiles. How many trays does she fill?": {
        "bad": [
            "Ola has 72 tiles. The trays hold 8 tiles. How many trays does she fill?",
            "Ola puts 72 tiles on each shelf. She owns 8 tiles per tray. How many trays does she fill?",
            "Ola has 72 tiles. There are 8 trays per tile. How many trays does she fill?",
        ],
        "faithful": [
            "Ola has 72 tiles. A tray holds 8 tiles. How many trays does she fill?",
            "Ola lays out 72 tiles, 8 tiles per tray. How many trays does she fill?",
            "Ola sorts 72 tiles into groups of 8. How many trays does she fill?",
            "Ola packs 72 tiles with every tray taking 8 tiles. How many trays does she fill?",
        ],
    },
    "Ola packs 8 tiles in each of 6 trays. How many tiles is that?": {
        "bad": ["Ola packs 8 tiles in 6 trays. How many tiles is that?"],
        "faithful": ["Ola has 6 trays. They hold 8 tiles apiece. How many tiles is that?"],
    },
    "Ola has 23 pins. Raj has 6 more than Ola. How many pins does Raj have?": {
        "bad": [
            "Ola has 23 pins. Ola has 6 more than Raj. How many pins does Raj have?",
            "Ola has 23 pins. Raj has 6 fewer than Ola. How many pins does Raj have?",
            "Ola has 23 pins. Raj has 6 pins. How many pins does Raj have?",
            "Ola has 23 pins. Raj has 6 more than Ola. How many more pins does Raj have?",
        ],
        "faithful": [
            "Ola has 23 pins, which is 6 fewer than Raj. How many pins does Raj have?",
            "Ola has 23 pins. Raj has 6 more than she does. How many pins does Raj have?",
            "Ola has 23 pins. Raj has as many, and 6 more. How many pins does Raj have?",
        ],
    },
    "Mrs. Ito has 31 pins and Mr. Roy has 9. How many more does Mrs. Ito have than Mr. Roy?": {
        "bad": [
            "Mrs. Ito has 31 pins. Mr. Roy has 9. How many more does Mr. Roy have than Mrs. Ito?",
            "Mrs. Ito has 31 pins. Mr. Roy has 9. How many do they have?",
        ],
        "faithful": ["Mrs. Ito has 31 pins. Mr. Roy has 9. What is the difference?"],
    },
    "Ola wants 40 pins and has 15. How many more must she get?": {
        "bad": ["Ola wants 40 pins and has 15. How many pins must she get in all?"],
        "faithful": ["Ola wants 40 pins and has got 15. How many does she still lack?"],
    },
    "A stall sold a total of 90 pies. It sold 35 by noon. How many did it sell later?": {
        "bad": ["A stall sold 35 by noon and 90 pies later. How many did it sell in all?"],
        "faithful": ["A stall sold 90 pies in all, 35 by noon. How many did it sell later?"],
    },
    "Ola lost 7 pins. Now she has 18 pins. How many did she have at first?": {
        "bad": [
            "Ola lost 7 pins. She has 18 pins. How many does she have left?",
            "Ola started with 18 pins. She lost 7 pins. How many did she have at first?",
            "Ola found 7 pins. Now she has 18 pins. How many did she have at first?",
            "Ola had 7 pins. Now she has 18 pins. How many did she have at first?",
        ],
        "faithful": ["Ola has 18 pins left, and she lost 7. How many did she start with?"],
    },
    "Ola had 26 pins. She lost some. She has 11 pins. How many did she lose?": {
        "bad": [
            "Ola has 26 pins left. She lost some. She has 11 pins. How many did she lose?",
            "Ola had 26 pins. She lost 11 pins. How many did she lose?",
        ],
        "faithful": ["Ola bought 26 pins. After losing some she has only 11. How many did she lose?"],
    },
    "There are 50 pins in a tin. Ola takes 14 pins. How many stay?": {
        "bad": ["There are 50 pins in a tin. Ola takes 14 pins. How many were there before?"],
        "faithful": ["Ola takes away 14 pins from a tin of 50 pins. How many stay?"],
    },
    "Ola has 19 pins. Raj gives Ola 4 more. How many does Ola have?": {
        "bad": [
            "Ola has 19 pins and gives 4 more to Raj. How many does Ola have?",
            "Ola has 19 pins. Raj gets 4 more from Ola. How many does Ola have?",
        ],
        "faithful": [
            "Ola has 19 pins. She gets 4 more from Raj. How many does Ola have?",
            "Ola has 19 pins. Raj gave 4 more to her. How many does Ola have?",
        ],
    },
    "Ola has 30 pins. She has 12 red pins, and the rest are blue. How many are blue?": {
        "bad": ["Ola has 30 pins. She has 12 blue pins, and the rest are red. How many are blue?"],
        "faithful": ["Ola has 30 red or blue pins. 12 are red. How many are blue?"],
    },
    "Of 30 pins, 12 are red and the rest blue. How many blue pins are there?": {
        "bad": ["There are 30 pins, with 12 blue pins. How many pins are there?"],
        "faithful": ["There are 30 pins: 12 red pins, and blue ones. How many blue pins are there?"],
    },
    "Ola baked 44 buns and took 9 home. How many did she sell?": {
        "bad": ["Ola sold 44 buns and took 9 home. How many did she sell?"],
        "faithful": ["Ola baked 44 buns, sold some and took 9 home. How many did she sell?"],
    },
    "Ola paid $7 for tea and $2 for a bun. In total, how much did she spend?": {
        "bad": ["Ola paid $7 for tea and $2 for a bun. How much more did she spend on tea?"],
        "faithful": ["Ola spent $7 on tea and $2 on a bun. How much did she spend in total?"],
    },
    "Ola rows 15 km in 3 hours. How fast does she row?": {
        "bad": ["Ola rows for 3 hours, over 15 km. How far does she row?"],
        "faithful": ["Ola rows for 3 hours, over 15 km. What is her speed?"],
    },
    "Ola has 19 pins. Her aunt gave her 4 more. How many has she?": {
        "bad": ["Ola has 19 pins. She gave 4 more to her aunt. How many has she?"],
        "faithful": ["Ola has 19 pins. She got 4 more from her aunt. How many has she?"],
    },
}


def cases(label):
    return [(question, text) for question, rewrites in STORIES.items() for text in rewrites[label]]


@pytest.mark.parametrize(("question", "text"), cases("bad"))
def test_a_changed_story_is_rejected_when_asked_for(question, text):
    assert verdict(text, question, "999", same_numbers=True) in ("relations_changed", "roles_changed")
    assert verdict(text, question, "999", same_numbers=False) == "accepted"


@pytest.mark.parametrize(("question", "text"), cases("faithful"))
def test_the_same_story_in_other_words_is_accepted(question, text):
    assert verdict(text, question, "999", same_numbers=True) == "accepted"


def test_no_text_differs_from_itself_and_no_pair_raises():
    rng = random.Random(0)
    odd = ["", "\n", "0.50", ".5", "007", "٣", "求"]
    words = [*odd, *(word for pair in cases("bad") for text in pair for word in text.split())]
    texts = [" ".join(rng.choices(words, k=rng.randrange(40))) for _ in range(400)]
    assert not any(changes_relations(text, text) for text in texts)
    assert {changes_relations(one, other) for one, other in itertools.pairwise(texts)} == {True, False}
