"""A script's `output_dir` follows the command's rules, and its run ends on the best of the scores that compare."""

import shutil

import pytest
import torch
from peft import LoraConfig
from safetensors.torch import load_file

from clpo_trl import CLPOConfig, InputError
from clpo_trl._runs.folder import _is_same_model, begin
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._runs.settings import of_model
from tests.cli.test_survival import contents
from tests.scripted import MIXED, dataset, scripted_trainer, verdict, weights
from tests.tiny import save_tiny_model

SAVING = {"save_strategy": "steps", "save_steps": 1}
BEST = SAVING | {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}


def test_a_second_run_of_a_script_loses_nothing(tiny_model, tmp_path):
    def run(**options):
        trainer = scripted_trainer(tiny_model, tmp_path, **SAVING | {"max_steps": 2} | options)
        trainer.train()
        trainer.save_model()

    run()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"holds a finished run.* set overwrite_output_dir=True"):
        run(max_steps=1)
    assert contents(tmp_path) == before
    run(max_steps=1, overwrite_output_dir=True)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]


def test_an_unfinished_run_resumes_only_as_the_same_run(tiny_model, tmp_path):
    def trainer(script=MIXED, **options):
        return scripted_trainer(tiny_model, tmp_path, script, problems=4, **SAVING, **options)

    trainer(max_steps=2).train()
    (tmp_path / "_finished").unlink()
    for other in (
        trainer(beta=0.1),
        trainer(dict(list(MIXED.items())[:4])),
        trainer(trainer={"reward_funcs": scores()}),
    ):
        with pytest.raises(InputError, match=r"other settings .* resume_from_checkpoint=True"):
            other.train()
    trainer(max_steps=3).train()
    assert [resume["step"] for resume in next(read_records(tmp_path / FILE_NAME))["resumes"]] == [2]


def test_a_model_from_elsewhere_is_not_written_over(tiny_model, tmp_path):
    with pytest.raises(InputError, match="holds a model"):
        scripted_trainer(tiny_model, shutil.copytree(tiny_model, tmp_path / "run")).train()


def test_a_resume_knows_its_model_by_the_weights(tiny_model, tmp_path):
    first = shutil.copytree(tiny_model, tmp_path / "first")
    scripted_trainer(str(first), tmp_path / "run", **SAVING).train()
    for other in (save_tiny_model(tmp_path / "other", seed=1), save_tiny_model(first, seed=1)):
        with pytest.raises(InputError, match="A resume cannot change the model"):
            scripted_trainer(other, tmp_path / "run", max_steps=2, **SAVING).train(True)
    assert scripted_trainer(tiny_model, tmp_path / "run", max_steps=2, **SAVING).train(True).global_step == 2


def test_a_copy_of_a_hub_model_and_a_moved_folder_are_the_same_model(tiny_model):
    def same(old, new):
        return _is_same_model({"model_name_or_path": old}, of_model(new))

    assert (
        same("Qwen/Qwen3-8B", "/models/Qwen3-8B") and same(tiny_model, f"{tiny_model}/") and same("/gone/m", "/here/m")
    )
    assert not same("Qwen/Qwen3-8B", "Other/Qwen3-8B") and not same("Qwen/Qwen3-8B", tiny_model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_config": LoraConfig(lora_alpha=64, target_modules=["k_proj"])}, "lora_alpha was 8, now 64"),
        ({"peft_config": LoraConfig(target_modules=["v_proj"])}, "target_modules was"),
        ({"train_dataset": dataset(MIXED).map(lambda row: {"solution": "78"})}, "golds was"),
    ],
)
def test_a_script_with_another_adapter_or_other_golds_is_another_run(tiny_model, tmp_path, change, message):
    given = {"peft_config": LoraConfig(target_modules=["k_proj"])}
    scripted_trainer(tiny_model, tmp_path, trainer=given, **SAVING).train()
    (tmp_path / "_finished").unlink()
    with pytest.raises(InputError, match=message):
        scripted_trainer(tiny_model, tmp_path, trainer=given | change, **SAVING).train()


def test_a_resumed_script_cannot_validate_on_what_it_has_trained_on(tiny_model, tmp_path):
    def trainer(**given):
        return scripted_trainer(tiny_model, tmp_path, problems=4, trainer=given, drop_validation_copies=True, **SAVING)

    trainer().train()
    with pytest.raises(InputError, match="may have trained on"):
        trainer(eval_dataset=dataset(["v/RRRR", "a/RWWW"])).train(True)
    trainer(eval_dataset=dataset(["v/RRRR"])).train(True)


def scores(*right):
    """After step n, `right[n - 1]` of the validation's four completions are right."""

    def reward(problem, trainer_state, **kwargs):
        if problem[0][0] != "v":
            return verdict(**kwargs)
        return [float(i % 4 < right[trainer_state.global_step - 1]) for i in range(len(problem))]

    return reward


def ends_on(model, folder, right, resume=None, **options):
    given = {"reward_funcs": scores(*right), "eval_dataset": dataset(["v/RRRR"])}
    trainer = scripted_trainer(model, folder, trainer=given, max_steps=len(right), **BEST | options)
    trainer.train(resume)
    path, step = trainer.state.best_model_checkpoint, list(read_records(folder / FILE_NAME))[-1]["final_step"]
    assert path.endswith(f"checkpoint-{step}")
    torch.testing.assert_close(weights(trainer.model), load_file(f"{path}/model.safetensors"), rtol=0, atol=0)
    return path


@pytest.mark.parametrize(
    ("right", "options", "best"),
    [((1, 3, 3, 2), {}, 3), ((1, 1, 3, 2), {"save_steps": 2, "save_total_limit": 1}, 3)],
)
def test_the_latest_of_the_best_is_kept_and_named(tiny_model, tmp_path, capsys, right, options, best):
    assert ends_on(tiny_model, tmp_path, right, **options) == f"{tmp_path}/checkpoint-{best}"
    assert f"The run ends on {tmp_path}/checkpoint-{best} (rollout 3), whose pass@1 of 0.75" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:Validation has changed")
@pytest.mark.parametrize(
    ("change", "best"),
    [({}, "one/checkpoint-1"), ({"beta": 0.1}, "one/checkpoint-1")]
    + [({name: value}, "two/checkpoint-3") for name, value in (("max_completion_length", 64), ("temperature", 0.5))],
)
def test_a_score_is_compared_only_with_those_on_the_same_terms(tiny_model, tmp_path, change, best):
    ends_on(tiny_model, tmp_path / "one", (4, 1))
    resume = str(tmp_path / "one" / "checkpoint-2")
    assert ends_on(tiny_model, tmp_path / "two", (4, 1, 2), resume, **change) == f"{tmp_path}/{best}"


def test_a_run_that_has_moved_still_ends_on_its_best(tiny_model, tmp_path):
    ends_on(tiny_model, tmp_path / "old", (4, 1))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert ends_on(tiny_model, moved, (4, 1), True) == f"{moved}/checkpoint-1"


@pytest.mark.parametrize(("resumed", "kept"), [(None, []), ("checkpoint-2", ["checkpoint-2"])])
def test_the_scores_of_checkpoints_that_will_be_written_again_are_set_aside(tmp_path, resumed, kept):
    names = ["checkpoint-2", "checkpoint-10"]
    for name in names:
        (tmp_path / "eval" / name).mkdir(parents=True)
        (tmp_path / "eval" / name / "samples.jsonl").write_text(name)
    config = CLPOConfig(output_dir=str(tmp_path), overwrite_output_dir=not resumed)
    for _ in range(2):
        begin(config, resumed and tmp_path / resumed)
    assert [path.name for path in tmp_path.glob("eval/*")] == kept
    moved = {path.read_text() for path in tmp_path.glob("_set_aside.1/eval/*/samples.jsonl")}
    assert moved == {*names} - {*kept} and not (tmp_path / "_set_aside.2").exists()
