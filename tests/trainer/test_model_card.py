"""What a run's card and its pushed files say of its method, and what a resume then compares."""

import re
from dataclasses import dataclass

import pytest

from clpo_trl import CLPOConfig
from clpo_trl._runs.checkpoints import write_manifest
from clpo_trl._runs.folder import changed_settings
from clpo_trl._runs.model_card import model_card
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.public_files import public_settings
from tests.methods.test_own import Again

TEACHER = {"teacher_model": "ft:acme/secret", "teacher_base_url": "http://teacher.internal/v1"}


def card_of(args):
    names = {"name": "m", "location": "m", "base_model": "base", "is_adapter": False, "tags": []}
    return model_card(**names, args=args, settings=ModelSettings(), steps=1, validation=None).text


def rows_of(card):
    return dict(re.findall(r"^\| `(.*?)` \| `(.*?)` \|$", card, re.M))


@pytest.mark.parametrize(
    "options",
    [
        {"restructure": "none", "filter_groups": False, "epsilon": 0.1},
        {"method": "raft", "replay": True},
        {"method": "critique_grpo", "critic": "teacher", **TEACHER},
    ],
)
def test_the_card_adds_the_options_that_the_run_has_set_and_no_other(tmp_path, options):
    usual, rows = (rows_of(card_of(CLPOConfig(str(tmp_path), **its))) for its in ({}, options))
    assert dict(rows.items() - usual.items()) == {key: str(options[key]) for key in options.keys() - TEACHER}
    assert usual["method"] == "clpo" and usual.keys().isdisjoint(["epsilon", "replay", "critic", "rewrite_show_answer"])


@dataclass
class Hints(Again):
    cut: bool = False
    api_key: str = ""


def test_the_card_names_a_users_method_and_gives_away_none_of_its_texts(tmp_path):
    options = {"share": 0.25, "cut": True, "api_key": "hunter2"}
    args = CLPOConfig(str(tmp_path), method=f"{__name__}.Hints", method_options=options)
    rows = rows_of(card := card_of(args))
    assert (rows["method"], rows["method_options.share"], rows["method_options.cut"]) == (args.method, "0.25", "True")
    assert "hunter2" not in card


def test_what_a_push_left_out_is_not_taken_for_its_default(tmp_path):
    now = {"seed": 1, "teacher_generation_kwargs": {"api_key": "hunter2"}}
    write_manifest(tmp_path, 0, public_settings(now), screening={})
    assert changed_settings(now, tmp_path) == {}
    assert changed_settings(now | {"rewrite_judge": "policy"}, tmp_path).keys() == {"rewrite_judge"}
