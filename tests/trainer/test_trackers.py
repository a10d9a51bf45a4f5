"""The real MLflow, W&B, Trackio and TensorBoard, on local files."""

import json
import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._training.trackers import MLflowNames
from clpo_trl.methods.clpo import CLPO
from tests.cli import SAVING, clpo, small_run
from tests.scripted import MIXED, dataset, scripted_trainer, verdict

ALL = ["mlflow", "wandb", "trackio", "tensorboard"]
mlflow, wandb, trackio, _ = (pytest.importorskip(name, reason="the extra `trackers` brings it") for name in ALL)
SCRIPT = {question: rewrite for question, rewrite in MIXED.items() if rewrite}


@pytest.fixture(autouse=True)
def local(tmp_path, monkeypatch):
    variables = {f"WANDB_{name}DIR": str(tmp_path) for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    variables |= {f"WANDB_X_DISABLE_{name}": "true" for name in ("STATS", "META", "MACHINE_INFO")}
    variables |= {"WANDB_MODE": "offline", "WANDB_CONSOLE": "off", "WANDB_SILENT": "true"}
    variables |= {"MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in ("MLFLOW_RUN_ID", "WANDB_RUN_ID", "TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL"):
        monkeypatch.delenv(name, raising=False)
    for module in [module for name, module in sys.modules.items() if name.partition(".")[0] == "trackio"]:
        for name in vars(module).keys() & {"TRACKIO_DIR", "MEDIA_DIR"}:  # which it has read as it was imported
            monkeypatch.setattr(module, name, tmp_path / "trackio")
    monkeypatch.setattr("huggingface_hub.whoami", lambda **options: {"name": "me"})  # which Trackio asks
    monkeypatch.chdir(tmp_path)
    yield
    mlflow.end_run()
    wandb.finish()
    wandb.teardown()
    if trackio.context_vars.current_run.get():
        trackio.finish()


def mlflow_runs():
    """Oldest first."""
    mlflow.flush_async_logging()
    return mlflow.search_runs(search_all_experiments=True, order_by=["start_time"], output_format="list")


def in_mlflow(run, name):
    return sorted((one.step, one.value) for one in mlflow.MlflowClient().get_metric_history(run.info.run_id, name))


def trackio_runs():
    """The values under each name, for each run."""
    runs = []
    for run in trackio.SQLiteStorage.get_run_records("huggingface"):
        runs.append(values := defaultdict(list))
        for entry in trackio.SQLiteStorage.get_logs("huggingface", run["name"], run_id=run["id"]):
            for name, value in entry.items():
                values[name].append(value)
    return runs


def tensorboard_runs(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    runs = [EventAccumulator(str(path)).Reload() for path in sorted((folder / "runs").iterdir())]
    return [{name: [one.value for one in run.Scalars(name)] for name in run.Tags()["scalars"]} for run in runs]


def rollouts_by_tracker(tmp_path):
    """For each tracker, those of each run. Offline, W&B has a folder for each start, and joins those of one id."""
    starts = defaultdict(int)
    for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime):
        starts[path.name] += 1
    return {
        "mlflow": [[value for _, value in in_mlflow(run, "clpo/rollout")] for run in mlflow_runs()],
        "trackio": [run["train/clpo/rollout"] for run in trackio_runs()],
        "tensorboard": [run["train/clpo/rollout"] for run in tensorboard_runs(tmp_path / "run")],
        "wandb": list(starts.values()),
    }


@dataclass
class Awkward(CLPO):
    async def run(self, problem, ctx):
        names = ["own@1", "own_1", "own", "own/../up", "own//", "long" * 80, "late/first" if self.begun else "late"]
        for number, name in enumerate(names):
            ctx.metric(name, number + self.begun / 2)
        ctx.metric("endless", math.inf)
        return await super().run(problem, ctx)

    begun = -1

    def begin(self, problems):
        self.begun += 1
        return problems


@pytest.mark.parametrize("store", ["files", "sqlite"])
def test_every_metric_arrives_whatever_its_name(tiny_model, tmp_path, monkeypatch, store):
    if store == "sqlite":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.setenv("MLFLOW_FLATTEN_PARAMS", "true")
    arguments = {
        "reward_funcs": [
            verdict,
            lambda prompts, **kwargs: [0.25] * len(prompts),
            lambda prompts, **_: [None] * len(prompts),
        ],
        "eval_dataset": {"数学": dataset(["a/RWWW"]), "物理": dataset(["b/RRWW"]), "x (y)": dataset(["c/RRRW"])},
        "rewrite_func": lambda questions, **kwargs: [SCRIPT[questions[0]], *["It is 77."] * len(questions[1:])],
    }
    options = {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 2, "per_device_eval_batch_size": 4}
    options |= {"model_init_kwargs": {"token": "hf_secret"}, "chat_template_kwargs": {"a@b": 1}}
    options |= {"report_to": ALL if store == "files" else ["mlflow"], "log_completions": True}
    trainer = scripted_trainer(tiny_model, tmp_path / "run", SCRIPT, trainer=arguments, method=Awkward(), **options)
    trainer.train()
    trainer.log({"not_a_number": math.nan, "nothing": None})
    logged = {name: value for entry in trainer.state.log_history for name, value in entry.items() if value is not None}
    del logged["step"]
    assert {"clpo/kl/hard", "clpo/rewrites/rejected/leak", "eval_数学_pass@1", "clpo/own@1"} <= logged.keys()

    (run,), mark = mlflow_runs(), "_" * (store == "files")
    stored = {name: value for name, value in run.data.metrics.items() if not name.startswith("profiling/")}
    assert len(stored) == len(logged) and math.isnan(stored["not_a_number"]) and stored["clpo/endless"] > 1e308
    for name in ("clpo/kl", "clpo/truncated", "clpo/rewrites/rejected", "clpo/own"):
        assert stored[name + mark] == logged[name]
    for name in ("clpo/kl/hard", "clpo/rewrites/rejected/leak", "clpo/own_1", "clpo/late", "reward"):
        assert stored[name] == logged[name]
    assert (stored["clpo/own_1_"], stored[f"clpo/late{mark}/first"]) == (0.5, 6.5)
    assert [stored[f"eval_{name}_pass_1"] for name in ("数学", "物理", "x _y_")] == [0.25, 0.5, 0.75]
    assert (run.data.params["hard_threshold"], run.data.params["chat_template_kwargs.a_b"]) == ("0.3", "1")
    assert run.info.status == "FINISHED"
    rewrites = [record for record in read_records(tmp_path / "run" / FILE_NAME) if record["type"] == "rollout"]
    rewrites = [{"rollout": 2} | rewrite for rewrite in rewrites[1]["rewrites"]]
    table = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/rewrites/2.json")
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == rewrites
    if store == "sqlite":
        return

    trackio.finish()
    (in_trackio,), (in_tensorboard,) = trackio_runs(), tensorboard_runs(tmp_path / "run")
    for name, value in logged.items():
        if name.startswith(("clpo/", "eval_", "reward")) and math.isfinite(value):
            shown = f"eval/{name[5:]}" if name.startswith("eval_") else f"train/{name}"
            found = [wandb.run.summary[shown], in_trackio[shown][-1], in_tensorboard[shown][-1]]
            assert found == pytest.approx([value] * 3, rel=1e-6), name
    assert in_trackio["rewrites"][-1]["_value"] == rewrites
    table = json.loads(Path(wandb.run.dir, wandb.run.summary["rewrites"]["path"]).read_bytes())
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == rewrites
    wandb.finish()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hf_secret" in path.read_bytes()]


def test_the_command_goes_on_in_its_runs_and_a_fresh_start_gets_new_ones(capsys, tiny_model, tmp_path, monkeypatch):
    def train(*flags):
        words = small_run(tiny_model, tmp_path / "run", reward_funcs="tests.rewards.coin_and_signal", **SAVING)
        return clpo(capsys, "train", *words, "--report_to", *ALL, *flags)[0]

    monkeypatch.setenv("SIGNAL", "0 TERM self")
    assert train() == 143
    wandb.finish()  # as when the process ends
    assert train() == 0
    wandb.finish()
    assert train("--resume_from_checkpoint", "true", "--max_steps", 3) == 0
    assert train("--overwrite_output_dir", "--max_steps", 1) == 0
    wandb.finish()
    assert rollouts_by_tracker(tmp_path) == {name: [[1, 2, 3], [1]] for name in ALL} | {"wandb": [3, 1]}
    run = mlflow_runs()[0]
    assert (run.data.params["max_steps"], run.data.tags["resumed.max_steps"]) == ("2", "3")
    assert "resumed.beta" not in run.data.tags
    assert "profiling/Time taken: CLPOTrainer.coin_and_signal" in run.data.metrics


def test_a_script_finds_its_own_run_among_those_of_one_name(tiny_model, tmp_path):
    def trainer(folder, **options):
        options = {"report_to": ALL, "run_name": "same", "per_device_eval_batch_size": 4} | SAVING | options
        return scripted_trainer(tiny_model, tmp_path / folder, {"a/RRRW": None}, **options)

    first = trainer("run")
    first.evaluate(dataset(["a/RRRW"]))  # which opens the run
    first.train()
    trainer("other").train()
    resumed = trainer("run", max_steps=2)
    resumed.train(resume_from_checkpoint=True)
    resumed.evaluate(dataset(["a/RWWW"]))
    trackio.finish()
    assert in_mlflow(mlflow_runs()[0], "eval_pass_1") == [(0, 0.75), (2, 0.25)]
    assert trackio_runs()[0]["eval/pass@1"] == tensorboard_runs(tmp_path / "run")[0]["eval/pass@1"] == [0.75, 0.25]
    trainer("run", max_steps=3, run_name="fork").train(resume_from_checkpoint=True)
    wandb.finish()
    expected = {name: [[1, 2], [1], [3]] for name in ALL} | {"tensorboard": [[1, 2], [3]], "wandb": [2, 1, 1]}
    assert rollouts_by_tracker(tmp_path) == expected


def test_a_users_own_run_wins_and_a_deleted_one_blocks_no_resume(tiny_model, tmp_path, monkeypatch):
    def train(steps):
        options = {"report_to": ["mlflow", "wandb"], "max_steps": steps, **SAVING}
        scripted_trainer(tiny_model, tmp_path / "run", {"a/RRRW": None}, **options).train(steps > 1 or None)

    train(1)
    mlflow.delete_run(mlflow_runs()[0].info.run_id)
    with pytest.warns(UserWarning, match="cannot go on, so a new one begins"):
        train(2)
    monkeypatch.setenv("MLFLOW_RUN_ID", mlflow.MlflowClient().create_run("0").info.run_id)
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    train(3)
    assert wandb.run.id == "mine"
    monkeypatch.delenv("WANDB_RUN_ID")
    wandb.finish()
    with mlflow.start_run() as opened, wandb.init(id="opened"):
        train(4)
        assert (mlflow.active_run(), wandb.run.id, wandb.run.summary["train/clpo/rollout"]) == (opened, "opened", 4)
    assert [in_mlflow(run, "clpo/rollout") for run in mlflow_runs()] == [[(2, 2)], [(3, 3)], [(4, 4)]]


def test_logging_the_model_to_wandb_sends_no_token_and_pushes_nothing(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_LOG_MODEL", "end")
    monkeypatch.setattr("clpo_trl._trainer.is_in_reach", lambda: False)
    pushes, sent = [], []
    for name in ("init_hf_repo", "push_to_hub"):
        monkeypatch.setattr(f"transformers.Trainer.{name}", lambda self, **kwargs: pushes.append(self))
    monkeypatch.setattr(
        wandb.Run, "log_artifact", lambda self, its, aliases: sent.extend(its.manifest.entries.values())
    )
    options = {"report_to": ["wandb"], "push_to_hub": True, "hub_strategy": "end", "hub_token": "hf_secret"}
    scripted_trainer(tiny_model, tmp_path / "run", {"a/RRRW": None}, **options).train()
    files = {entry.path: Path(entry.local_path).read_bytes() for entry in sent}
    assert "model.safetensors" in files and b"hf_secret" not in files["training_args.bin"]
    assert not pushes


def test_a_resume_gives_mlflow_the_names_that_it_has():
    first = MLflowNames([], in_files=True)
    values = {"a": 1, "a/b": 2, "c": 3, "c/d": 4, "e@": 5, "e_": 6}
    first.applied({"c": 0})
    named = first.applied(values)
    assert named == {"a_": 1, "a/b": 2, "c": 3, "c_/d": 4, "e__": 5, "e_": 6}
    assert MLflowNames(named, in_files=True).applied(values) == named
