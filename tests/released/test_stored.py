"""The released commit's run and evaluation open whole.

The run has 4 rollouts of 2 updates. It saved a checkpoint after the second, logged the third, and was interrupted in
the fourth. What is sampled after a resume may differ between releases, so no test depends on it.
"""

import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from datasets import Dataset
from safetensors.torch import load_file
from transformers import TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from tests.cli import clpo
from tests.released import EVAL, EXPORT, STORED, TRAIN, functions, read_json, read_lines

pytestmark = pytest.mark.usefixtures("in_a_copy")

CHECKPOINT = "run/checkpoint-4"
LOG = read_lines(STORED / "run/_run_log.jsonl")
RESULTS = read_json(STORED / "evaluation/results.json")
RECIPE = yaml.safe_load((STORED / "recipe.yaml").read_bytes())
CONFIG = {key: value for key, value in RECIPE.items() if key in CLPOConfig.__dataclass_fields__}


def of_type(kind, log):
    return [record for record in log if record["type"] == kind]


def cut_to(stored, found):
    """`found` without the keys that `stored` lacks, since a later release may add keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return {key: cut_to(stored[key], found[key]) for key in stored if key in found}
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return list(map(cut_to, stored, found))
    return found


def succeed(capsys, *words):
    code, out, err = clpo(capsys, *words)
    assert code == 0, err
    return out + err


def optimizer_steps(checkpoint):
    (steps,) = {int(state["step"]) for state in torch.load(f"{checkpoint}/optimizer.pt")["state"].values()}
    return steps


def assert_the_run_went_on_to_its_end():
    log = read_lines("run/_run_log.jsonl")
    kept = [record for record in LOG[1:] if record["step"] <= 4]
    assert cut_to(kept, log[1 : len(kept) + 1]) == kept
    assert read_lines("run/_run_log.1.jsonl") == LOG  # with the third rollout, which was run again
    assert [record["rollout"] for record in of_type("rollout", log)] == [1, 2, 3, 4]
    assert (log[-1]["type"], log[-1]["step"]) == ("end", 8)

    resumed = [record["metrics"] for record in of_type("rollout", log)[2:]]
    tokens = read_json(STORED / CHECKPOINT / "clpo_checkpoint.json")["generated_tokens"]
    for metrics in resumed:
        tokens += metrics["tokens/solve"] + metrics["tokens/rewrite"] + metrics["tokens/solve_rewrites"]
        assert metrics["generated_tokens"] == tokens
    assert read_json("run/checkpoint-8/clpo_checkpoint.json")["generated_tokens"] == tokens

    applied = sum(metrics["updates/applied"] for metrics in resumed)
    assert applied and optimizer_steps("run/checkpoint-8") == optimizer_steps(STORED / CHECKPOINT) + applied


def test_the_same_command_resumes(capsys):
    assert "checkpoint-4" in succeed(capsys, *TRAIN)
    assert_the_run_went_on_to_its_end()
    assert [record["rollout"] for record in of_type("validation", read_lines("run/_run_log.jsonl"))] == [0, 2, 4]
    assert Path("run/_finished").exists() and Path("run/model.safetensors").exists()


def test_the_stored_settings_still_guard_a_resume(capsys):
    code, _, err = clpo(capsys, *TRAIN, "--hard_kl_scale", 0.75)
    assert code == 2 and "hard_kl_scale" in err


def test_a_manifest_that_a_kill_cut_short_is_still_passed_over(capsys):
    Path(CHECKPOINT, "clpo_checkpoint.json").write_text('{"vers')
    code, _, err = clpo(capsys, *TRAIN, "--resume_from_checkpoint", CHECKPOINT)
    assert code == 2 and "its save did not finish" in err


def test_the_manifest_still_tells_a_damaged_checkpoint(capsys):
    Path(CHECKPOINT, "optimizer.pt").write_bytes(b"cut")
    code, _, err = clpo(capsys, *TRAIN, "--resume_from_checkpoint", CHECKPOINT)
    assert code == 2 and "optimizer.pt" in err


class FirstState(TrainerCallback):
    def on_train_begin(self, args, state, control, model, optimizer, lr_scheduler, **kwargs):
        self.weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self.moments = {
            index: {name: tensor.clone() for name, tensor in moments.items()}
            for index, moments in optimizer.state_dict()["state"].items()
        }
        self.rate = lr_scheduler.get_last_lr()[0]


@pytest.mark.parametrize("checkpoint", [True, CHECKPOINT])
def test_the_trainer_resumes_with_the_weights_the_optimizer_and_the_schedule(checkpoint):
    rows = [
        {"prompt": [{"role": "user", "content": row["problem"]}], "problem": row["problem"], "solution": row["answer"]}
        for row in read_lines("problems.jsonl")
    ]
    first = FirstState()
    trainer = CLPOTrainer(
        model="model",
        reward_funcs=functions.starts_right,
        args=CLPOConfig(**CONFIG),
        train_dataset=Dataset.from_list(rows),
        callbacks=[first],
        rewrite_func=functions.politely,
    )
    trainer.train(resume_from_checkpoint=checkpoint)

    stored = STORED / CHECKPOINT
    torch.testing.assert_close(first.weights, load_file(stored / "model.safetensors"), rtol=0, atol=0)
    torch.testing.assert_close(first.moments, torch.load(stored / "optimizer.pt")["state"], rtol=0, atol=0)
    assert first.rate == pytest.approx(RECIPE["learning_rate"] / 2)
    assert_the_run_went_on_to_its_end()


def test_the_saved_arguments_unpickle():
    config = torch.load(f"{CHECKPOINT}/training_args.bin", weights_only=False)
    assert type(config) is CLPOConfig
    expected = CONFIG | {"report_to": [], "hard_threshold": 0.3, "metric_for_best_model": "pass@1"}
    assert {key: getattr(config, key) for key in expected} == expected
    assert config.to_dict()["beta"] == 0.02 and "hard_kl_scale=0.5" in str(config)  # these read every field


def test_the_report_shows_the_stored_numbers(capsys):
    succeed(capsys, "report", "run", "evaluation", "--output", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    rollouts = [record["metrics"] for record in of_type("rollout", LOG)]
    validations = [record["metrics"]["pass@1"] for record in of_type("validation", LOG)]
    asked, accepted = (sum(metrics[f"rewrites/{name}"] for metrics in rollouts) for name in ("asked", "accepted"))

    cells = re.findall(r"<t[hd]\b.*?</t[hd]>", re.sub(r"<script.*?</script>", "", page, flags=re.S), re.S)
    text = " ".join(re.sub(r"<[^>]+>", " ", " ".join(cells)).split())
    for shown in (
        "3 of 4",
        f"{max(validations):.1%}",
        f" {rollouts[-1]['generated_tokens']} ",
        f" {asked} {accepted} accepted",
        f"{100 * RESULTS['benchmarks']['problems']['pass@1']:.1f}",
    ):
        assert shown in text

    figures = json.loads(re.search(r'<script type="application/json" id="figures">(.*?)</script>', page)[1])
    lines = [trace["y"] for figure in figures.values() for trace in figure["data"]]
    assert validations in lines
    for name in ("accuracy", "share/hard", "kl", "entropy", "length"):
        assert pytest.approx([metrics[name] for metrics in rollouts], rel=1e-3) in lines, name


def test_export_gives_the_same_rewrites(capsys):
    Path("rewrites.jsonl").unlink()
    succeed(capsys, *EXPORT)
    stored = read_lines(STORED / "rewrites.jsonl")
    assert stored and cut_to(stored, read_lines("rewrites.jsonl")) == stored


def test_the_same_evaluation_samples_nothing_and_gives_the_same_figures(capsys):
    # The model cannot write this within its three tokens, so a sample that was drawn again would lack it.
    path = Path("evaluation/samples.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"completion": "', b'"completion": "I make it '))
    samples = read_lines(path)[1:]
    Path("evaluation/results.json").unlink()

    succeed(capsys, *EVAL)
    assert cut_to(samples, read_lines(path)[1:]) == samples
    assert cut_to(RESULTS, read_json("evaluation/results.json")) == RESULTS


def test_regrading_the_samples_gives_the_same_figures(capsys):
    succeed(capsys, "eval", "--samples", "evaluation/samples.jsonl", "--output_dir", "again")
    grades = read_lines(STORED / "evaluation/grades.jsonl")
    assert cut_to(grades, read_lines("again/grades.jsonl")) == grades
    assert cut_to(RESULTS, read_json("again/results.json")) == RESULTS


def test_a_new_evaluation_prompts_and_grades_as_the_model_was_trained(capsys):
    succeed(
        capsys, "eval", "--model", CHECKPOINT, "--benchmarks", "problems.jsonl", "--limit", 1, "--output_dir", "new"
    )
    trained = read_json(STORED / CHECKPOINT / "clpo_settings.json")
    del trained["version"], trained["dataset_name"]
    assert cut_to(trained, read_json("new/results.json")["settings"]) == trained
