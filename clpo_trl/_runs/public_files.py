"""Copy a run's files for the Hub, without its secrets, its addresses or the paths of its machine."""

import json
import os
import pickle
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clpo_trl._hub import is_hub_id
from clpo_trl._runs import log
from clpo_trl._runs.checkpoints import ARGUMENTS, MANIFEST, read_manifest, write_manifest
from clpo_trl._runs.model_settings import FILE_NAME as SETTINGS
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.settings import among

_NEVER_SENT = "*_url *_host *_port *_token *_dir resume_from_checkpoint run_name"
_OUR_MAPPINGS = ("chat_template_kwargs", "validation_problems")
"""Any other mapping is passed on to some library, and may hold a key."""
_OF_A_PATH = "*name_or_path *_file *_path best_model_checkpoint"


def pack(source: Path, names: Iterable[str], target: Path, run_id: str) -> Path:
    """Fill `target` with what may be published of these files. Weights are linked, and take no room."""
    shutil.rmtree(target, ignore_errors=True)
    names = set(names)
    for name in names - {ARGUMENTS, MANIFEST}:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        _copy(source / name, target / name)
    replace(ModelSettings.load(source / SETTINGS), run_id=run_id).save(target)
    if MANIFEST in names:  # for the files as they now are, so that the checkpoint resumes once it is downloaded
        manifest = read_manifest(source)
        more = {key: value for key, value in manifest.items() if not among(key, "version files checksums trackers")}
        more |= {key: public_settings(manifest[key]) for key in ("settings", "screening")}
        write_manifest(target, **more)
    return target


def _copy(source: Path, target: Path) -> None:
    if source.name == log.FILE_NAME:
        header, *records = log.read_records(source)
        target.write_text("".join(json.dumps(record) + "\n" for record in (_public_header(header), *records)))
    elif source.name.endswith(("config.json", "state.json")):
        target.write_text(json.dumps(json.loads(source.read_bytes(), object_hook=_without_paths), indent=2) + "\n")
    elif source.name == ".metadata":  # of FSDP's shards, which this run wrote
        metadata = pickle.loads(source.read_bytes())
        metadata.storage_meta = None
        target.write_bytes(pickle.dumps(metadata))
    elif source.suffix in (".md", ".json", ".parquet"):  # these may be written again in place
        shutil.copy(source, target)
    else:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)


def _without_paths(content: dict[str, Any]) -> dict[str, Any]:
    paths = {key: value for key, value in content.items() if isinstance(value, str) and among(key, _OF_A_PATH)}
    return content | {key: public_name(value) for key, value in paths.items()}


def _public_header(header: dict[str, Any]) -> dict[str, Any]:
    def resume(one: dict[str, Any]) -> dict[str, Any]:
        return one | {"checkpoint": Path(one["checkpoint"]).name, "changes": public_settings(one["changes"])}

    resumes = {"resumes": list(map(resume, header["resumes"]))} if "resumes" in header else {}
    return header | {"model": public_name(header["model"]), "settings": public_settings(header["settings"])} | resumes


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list) else not isinstance(value, dict)

    def public(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(public, value))
        if not isinstance(value, str) or not re.search(r"[/\\]", value):
            return value
        name, path = re.fullmatch(r"([\w.-]+=)?(.*)", value, re.S).groups("")  # type: ignore[union-attr]
        is_prose = re.match(r"(?!~?/[^\n]*/)\S*\s", path) and not os.path.exists(os.path.expanduser(path))
        return value if is_prose else name + public_name(path)

    kept = {key: value for key, value in settings.items() if key in _OUR_MAPPINGS or is_plain(value)}
    if isinstance(options := settings.get("method_options"), dict):  # a text of a user's method may be a key too
        kept["method_options"] = {name: value for name, value in options.items() if isinstance(value, int | float)}
    return {key: public(value) for key, value in kept.items() if not among(key, _NEVER_SENT)}


def public_name(source: str) -> str:
    """A Hub id as it is, also of a copy in the Hub's cache. Of a path or an address, only the last part."""
    if cached := re.search(r"(?:models|datasets)--([\w.-]+?)--([\w.-]+)[/\\]snapshots[/\\]\w+[/\\]?$", source):
        return "/".join(cached.groups())
    if not source or (is_hub_id(source) and not os.path.exists(source)):
        return source
    return Path(urlsplit(source).path).name if "://" in source else Path(os.path.abspath(source)).name
