"""What users store. The literal files here are version 1, and must open in every later release."""

import json

import pytest

from clpo_trl._errors import InputError
from clpo_trl._runs.checkpoints import checkpoint_to_resume
from clpo_trl._runs.log import RunLog, read_records
from clpo_trl._runs.model_settings import ModelSettings

LOG = b"""\
{"type": "run", "format": "clpo-run-log", "version": 1, "model": "m", "rollouts": 2, "settings": {}}
{"type": "validation", "rollout": 0, "step": 0, "name": "eval", "problems": 3, "metrics": {"pass@1": 0.5}}
{"type": "rollout", "rollout": 1, "step": 2, "metrics": {"accuracy": 0.25}, "rewrites": []}
{"type": "rollout", "rollout": 2, "step": 4, "metrics": {"accuracy": 0.5}, "rewrites": []}
"""


def test_a_log_cut_at_any_byte_gives_its_whole_records(tmp_path):
    path, records = tmp_path / "log", [json.loads(line) for line in LOG.splitlines()]
    for size in range(LOG.index(b"\n"), len(LOG) + 1):
        path.write_bytes(LOG[:size])
        assert list(read_records(path)) == records[: LOG[: size + 1].count(b"\n")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LOG.replace(b'"version": 1', b'"version": 2'), "format version 2. Upgrade"),
        (LOG.replace(b'"version": 1', b'"version": "1"'), "is '1', not a number"),
        (LOG.replace(b'"step": 2', b"???"), "line 3"),
        (b'{"type": "other"}\n', "not a CLPO run log"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_records(tmp_path / "log"))


def test_a_resume_drops_what_it_will_write_again_and_keeps_a_copy(tmp_path):
    log = RunLog(tmp_path)
    log.path.write_bytes(LOG + b'{"type": "rol')
    log.start({"model": "m"}, step=2, rollouts_done=1)
    log.append("rollout", rollout=2, step=4, metrics={"kl": float("nan")}, rewrites=[{"rewrite": "\ud800\u2028"}])
    assert [record.get("rollout") for record in read_records(log.path)] == [None, 0, 1, 2]
    assert b"NaN" not in log.path.read_bytes()
    assert (tmp_path / "_run_log.1.jsonl").read_bytes().startswith(LOG)


def test_checkpoint_manifests(tmp_path):
    for step, manifest in ((9, '{"version": 1, "files": {"trainer_state.json": 2}}'), (10, '{"vers')):
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}" / "trainer_state.json").write_text("{}")
        (tmp_path / f"checkpoint-{step}" / "clpo_checkpoint.json").write_text(manifest)
    assert checkpoint_to_resume(True, tmp_path).name == "checkpoint-9"
    with pytest.raises(InputError, match=r"did not finish.*The last whole one is .*checkpoint-9"):
        checkpoint_to_resume(str(tmp_path / "checkpoint-10"), tmp_path)
    with pytest.raises(InputError, match="no whole CLPO checkpoint"):
        checkpoint_to_resume(True, tmp_path / "empty")


def test_model_settings(tmp_path):
    (tmp_path / "settings").write_text('{"version": 1, "instruction": "Think.", "chat_template_kwargs": {"a": 1}}')
    assert ModelSettings.load(tmp_path / "settings") == ModelSettings("Think.", chat_template_kwargs={"a": 1})
