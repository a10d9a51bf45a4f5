"""A run's repository on the Hub: private unless asked otherwise, and never another run's."""

import json
import shlex
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import transformers.trainer
from huggingface_hub.errors import HfHubHTTPError

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._files import replacing, require_known_version
from clpo_trl._runs.checkpoints import read_manifest
from clpo_trl._runs.model_settings import FILE_NAME, ModelSettings
from clpo_trl._runs.settings import among

T = TypeVar("T")

OUTBOX = "_to_push"
WAITS = (2, 10, 30, 60, 120, 300)
"""Seconds before each further try. The Hub's rate limits have a window of five minutes."""
_IDS, _IDS_VERSION = "_run_ids.json", 1
_OF_A_MODEL = "*.safetensors *.bin *.gguf *.onnx *.pt *.pth *config.json"


class Refused(InputError):
    """The repository is not one that this run may write to."""


def repository_name(args: CLPOConfig) -> str:
    return str(args.hub_model_id or Path(args.output_dir).absolute().name)


def create(
    args: CLPOConfig,
    token: str | None = None,
    private: bool | None = None,
    name: str | None = None,
    kind: str | None = None,
) -> str:
    """The full name of a repository, by default the run's, which is made if it does not exist."""
    name, api = name or repository_name(args), transformers.trainer.hf_api()
    options = {"token": token or args.hub_token, "repo_type": kind}
    try:
        wanted = args.hub_private_repo is not False if private is None else private
        name = with_retries(api.create_repo, name, private=wanted, exist_ok=True, **options).repo_id
        found = _look_up(name, **options)
    except Exception as error:
        raise InputError(
            f"Cannot create {name} on the Hub: {error}\nCheck that the token may write, or pass --push_to_hub false."
        ) from None
    if (args._asked_for_privacy if private is None else private) and found and not found.private:
        raise Refused(
            f"{name} is public, and this run asks for privacy. Make it private, choose another name, or set "
            "hub_private_repo to false."
        )
    return name


def require_ours(
    args: CLPOConfig, name: str, ids: list[str], token: str | None = None, revision: str | None = None
) -> None:
    """Refuse a repository that holds a model, unless one of these runs pushed it."""
    where = {"token": token or args.hub_token, "revision": revision or args.hub_revision}
    try:
        if args.hub_overwrite or _is_free_for(ids, name, where):
            return
    except OSError as error:
        raise InputError(f"Cannot tell whose model {name} on the Hub holds: {error}") from None
    raise Refused(
        f"{name} on the Hub holds another run's model. Give this run a hub_model_id of its own, or set hub_overwrite "
        "to replace that model."
    )


def _is_free_for(ids: list[str], name: str, where: dict[str, Any]) -> bool:
    found = _look_up(name, **where)
    files = [sibling.rfilename for sibling in (found and found.siblings) or ()]
    if FILE_NAME not in files:
        return not any(among(file, _OF_A_MODEL) for file in files)
    download = transformers.trainer.hf_api().hf_hub_download
    with tempfile.TemporaryDirectory() as cache:
        return ModelSettings.load(with_retries(download, name, FILE_NAME, cache_dir=cache, **where)).run_id in ids


def _look_up(name: str, **options: Any) -> Any:
    """None if it, or its revision, is not there yet."""
    try:
        return with_retries(transformers.trainer.hf_api().repo_info, name, **options)
    except HfHubHTTPError as error:
        if error.response.status_code != 404:
            raise
        return None


def run_ids(args: CLPOConfig, checkpoint: Path | None = None) -> list[str]:
    """The id of the run in `output_dir`, and then those of the runs that it goes on from. The folder keeps them."""
    path, stored = Path(args.output_dir, _IDS), _stored_ids(Path(args.output_dir))
    ids = list(dict.fromkeys([*(stored or [uuid.uuid4().hex]), *ids_of(checkpoint)]))
    if ids != stored:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"version": _IDS_VERSION, "ids": ids}).encode())
    return ids


def _stored_ids(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, json.JSONDecodeError):
        require_known_version(content := json.loads((folder / _IDS).read_bytes()), _IDS_VERSION, folder / _IDS)
        return list(content["ids"])
    return []


def ids_of(checkpoint: Path | None) -> list[str]:
    if checkpoint is None or not (manifest := read_manifest(checkpoint)):
        return []
    if "run_ids" in manifest:
        return list(manifest["run_ids"])
    downloaded = ModelSettings.load(checkpoint / FILE_NAME).run_id  # only a pushed copy holds its id itself
    return [*filter(None, [downloaded]), *_stored_ids(checkpoint.parent)]


def push_command(args: CLPOConfig, name: str | None = None) -> str:
    words = ["hf", "upload", name or repository_name(args), str(Path(args.output_dir, OUTBOX)), "."]
    words += ["--revision", args.hub_revision] if args.hub_revision else []
    return shlex.join(words + ["--private"] * (args.hub_private_repo is not False))


def with_retries(call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    for seconds in WAITS:
        try:
            return call(*args, **kwargs)
        except Exception as error:
            answer = error.__cause__ if isinstance(error.__cause__, HfHubHTTPError) else error  # as for a large file
            status = answer.response.status_code if isinstance(answer, HfHubHTTPError) else 0
            if status != 429 and status < 500:
                raise
            warnings.warn(f"The Hub answered {status}. Trying again in {seconds} s.", stacklevel=2)
            time.sleep(seconds)
    return call(*args, **kwargs)
