"""The files of a saved model: which they are, and their dtype."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from clpo_trl._runs.source import Source

_DRAFT = "_saving"
_OF_A_PROCESSOR = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


def processor_files(source: Source, config: Any) -> dict[str, bytes]:
    """A wrapper around a text model trains with its tokenizer alone, but vLLM and users need these to open it."""
    names = () if config.get_text_config() is config else _OF_A_PROCESSOR
    return {name: Path(path).read_bytes() for name in names if (path := source.file(name))}


def write_model(folder: Path, write: Callable[[Path], None], dtype: str | None) -> list[str]:
    """Have `write` fill an empty folder, then move its files into `folder`. Returns their names.

    So a save that fails leaves an earlier model as it was, and what we wrote is known apart from a user's files.
    """
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        write(draft)
        _prepare_for_inference(draft, dtype)
        names = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        if any(name.startswith("model") for name in names):  # an earlier model may have had other shards
            shards = "model-?????-of-?????.safetensors"
            for stale in (folder / "model.safetensors", folder / "model.safetensors.index.json", *folder.glob(shards)):
                stale.unlink(missing_ok=True)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(folder / name)
        return names
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _prepare_for_inference(folder: Path, dtype: str | None) -> None:
    size = sum(_cast(path, getattr(torch, dtype)) for path in list(folder.rglob("*.safetensors"))) if dtype else 0

    def configure(config: dict[str, Any]) -> None:
        # The Trainer turns the cache off, and generation without it takes quadratic time.
        config |= {key: value for key, value in {"use_cache": True, "dtype": dtype}.items() if value and key in config}
        for part in config.values():
            if isinstance(part, dict):
                configure(part)

    _edit(folder / "config.json", configure)
    if dtype:
        _edit(folder / "model.safetensors.index.json", lambda index: index["metadata"].update(total_size=size))


def _cast(path: Path, dtype: torch.dtype) -> int:
    """Rewrite the file with its floating-point tensors in `dtype`. Returns the tensors' bytes."""
    with safe_open(path, "pt") as file:
        stored = ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118
        tensors = {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in stored}
        save_file(tensors, path.with_suffix(".cast"), file.metadata())
    path.with_suffix(".cast").replace(path)
    return sum(tensor.nbytes for tensor in tensors.values())


def _edit(path: Path, change: Callable[[dict[str, Any]], None]) -> None:
    if path.exists():
        content = json.loads(path.read_bytes())
        change(content)
        path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
