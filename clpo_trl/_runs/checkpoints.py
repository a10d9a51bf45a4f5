"""A run's checkpoints on disk: which there are, and which of them are whole.

A manifest of its files is written last. It tells a checkpoint that a kill cut short from one that was damaged later.
"""

import json
import re
import zlib
from pathlib import Path
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._files import reading, replacing, require_known_version
from clpo_trl._runs import migrations

MANIFEST = "clpo_checkpoint.json"
VERSION = 1
REFERENCE = "reference.pt"
"""The reference model's weights, once `sync_ref_model` has moved them."""
_STATE = "trainer_state.json"
ARGUMENTS = "training_args.bin"
_BLOCKS, _BLOCK_BYTES = 64, 2**16


def write_manifest(checkpoint: Path, generated_tokens: int, settings: dict[str, Any], **more: Any) -> None:
    paths = {path.relative_to(checkpoint).as_posix(): path for path in checkpoint.rglob("*") if path.is_file()}
    manifest = {
        "version": VERSION,
        "generated_tokens": generated_tokens,
        "files": {name: path.stat().st_size for name, path in paths.items()},
        "checksums": {name: _checksum(path) for name, path in paths.items()},
        "settings": settings,
        **more,
    }
    with replacing(checkpoint / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=2, default=str).encode())


def read_manifest(checkpoint: Path) -> dict[str, Any]:
    """Empty for a save that was cut short, and for another trainer's checkpoint."""
    with reading(path := checkpoint / MANIFEST):
        if not path.exists():
            return {}
        text = path.read_bytes()
    try:
        manifest: dict[str, Any] = json.loads(text)
    except ValueError as error:
        if migrations.wrote_manifest_in_place(checkpoint / ARGUMENTS):
            return {}
        way_out = "Nothing was deleted. Restore the file, or remove it to pass over that checkpoint."
        raise InputError(f"{path} cannot be read: {error}. {way_out}") from None
    require_known_version(manifest, VERSION, path)
    return migrations.manifest(manifest, checkpoint)


def all_checkpoints(folder: str | Path) -> list[Path]:
    """Oldest first, whole or not."""
    found = [p for p in Path(folder).glob("checkpoint-*") if p.is_dir() and re.fullmatch(r"checkpoint-\d+", p.name)]
    return sorted(found, key=step_of)


def step_of(checkpoint: Path) -> int:
    """0 for a folder whose name gives none."""
    number = checkpoint.name.removeprefix("checkpoint-")
    return int(number) if number.isdecimal() else 0


def last_checkpoint(folder: str | Path) -> Path | None:
    """The last whose save finished."""
    return next((path for path in reversed(all_checkpoints(folder)) if read_manifest(path)), None)


def checkpoint_to_resume(request: str | bool, folder: str | Path, args: Any = None) -> Path:
    """The checkpoint that `resume_from_checkpoint` means: the one it names, or for True the last whose save finished.

    With the run's `args`, also checks whatever else the resumed run will read.
    """
    checkpoint = last_checkpoint(folder) if request is True else Path(str(request))
    if checkpoint is None:
        raise InputError(
            f"{folder} holds no whole CLPO checkpoint. Leave out resume_from_checkpoint to start from the "
            "beginning, or give it a checkpoint's path."
        )
    # One without a manifest may be GRPOTrainer's, which writes its state last.
    foreign = not (checkpoint / MANIFEST).exists() and (checkpoint / _STATE).exists()
    reason = None if foreign else _defect(checkpoint) if checkpoint.is_dir() else "there is no such folder"
    if reason is not None:
        whole = next((path for path in reversed(all_checkpoints(checkpoint.parent)) if not _defect(path)), None)
        way_out = f"The last whole one is {whole}: to go on from there, give it as resume_from_checkpoint."
        raise InputError(
            f"Cannot resume from {checkpoint}: {reason}. Nothing was deleted. "
            + (way_out if whole else "No other checkpoint there is whole.")
        )
    if args is not None:
        _check_companions(checkpoint, args)
    return checkpoint


def best_before(checkpoint: Path) -> Path | None:
    """The best checkpoint that this one knows of. It is looked for beside it first, since the run may have moved."""
    state = json.loads((checkpoint / _STATE).read_bytes())
    if state.get("best_global_step") == state["global_step"]:
        return checkpoint
    name = f"checkpoint-{state.get('best_global_step')}"
    places = (checkpoint.parent, Path(state.get("best_model_checkpoint") or checkpoint).parent)
    return next((place / name for place in places if (place / name / _STATE).exists()), None)


def _check_companions(checkpoint: Path, args: Any) -> None:
    state, best = json.loads((checkpoint / _STATE).read_bytes()), best_before(checkpoint) or checkpoint
    if args.load_best_model_at_end and read_manifest(best) and (reason := _defect(best)):
        raise InputError(
            f"The run would end on its best checkpoint, {best}, but {reason}. Restore the file, or move that folder "
            "away to end on a later one."
        )
    moved = args.sync_ref_model and state["global_step"] >= args.ref_model_sync_steps
    if moved and not (checkpoint / REFERENCE).exists():
        raise InputError(
            f"Cannot resume from {checkpoint}: sync_ref_model has moved the reference model, and the checkpoint does "
            "not hold it. To go on from the original reference, turn sync_ref_model off and set resume_from_checkpoint."
        )


def _defect(checkpoint: Path) -> str | None:
    """Why the checkpoint is not whole, or None."""
    if not (manifest := read_manifest(checkpoint)):
        return "its save did not finish"
    if not isinstance(manifest.get("files"), dict):
        return f"{MANIFEST} lists no files"
    checksums = manifest["checksums"]
    for name, size in manifest["files"].items():
        path = checkpoint / name
        if not path.is_file() or path.stat().st_size != size or checksums.get(name) not in (None, _checksum(path)):
            return f"{name} is missing or has changed"
    return None


def _checksum(path: Path) -> int:
    """Of a whole file up to 4 MB, and of evenly spaced blocks of a larger one: all GPUs wait while it is read."""
    last = max(path.stat().st_size - _BLOCK_BYTES, 0)
    checksum = 0
    with path.open("rb") as file:
        for start in sorted({last * block // (_BLOCKS - 1) for block in range(_BLOCKS)}):
            file.seek(start)
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
    return checksum
