"""Find a model's files, on disk or on the Hub, without loading it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._hub import is_hub_id, offline_if_unreachable
from clpo_trl._runs.model_settings import FILE_NAME, ModelSettings

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_DESCRIPTIONS = ("config.json", "adapter_config.json", "generation_config.json", "tokenizer*", "chat_template*")
_PIECES, _PIECE_BYTES = 256, 1 << 14


@dataclass(frozen=True)
class ModelFiles:
    weights: Path
    adapter: Path | None = None

    @property
    def folders(self) -> list[Path]:
        """The adapter's first, because what it holds overrides its base."""
        return [self.adapter, self.weights] if self.adapter else [self.weights]

    def holding(self, name: str) -> Path | None:
        return next((folder for folder in self.folders if (folder / name).exists()), None)

    def settings(self) -> ModelSettings:
        folder = self.holding(FILE_NAME)
        return ModelSettings.load(folder / FILE_NAME) if folder else ModelSettings()

    def fingerprint(self, described: bool = True) -> str:
        """Of the content, because training overwrites a folder. A large file is sampled at even steps."""
        digest = hashlib.sha256()
        patterns = _WEIGHTS + _DESCRIPTIONS * described
        for path in (path for folder in self.folders for path in _matching(folder, patterns)):
            size = path.stat().st_size
            digest.update(f"{path.name} {size}".encode())
            with path.open("rb") as file:
                for offset in range(0, size, max(_PIECE_BYTES, size // _PIECES)):
                    file.seek(offset)
                    digest.update(file.read(_PIECE_BYTES))
        return digest.hexdigest()[:16]


def find_model(name: str, revision: str | None = None, whole: bool = True) -> ModelFiles:
    """Unless it is wanted `whole`, its weights are not downloaded or looked for."""
    folder, checked = _folder(name, revision, whole), _with_weights if whole else Path
    if (folder / "config.json").exists() and not (folder / "adapter_config.json").exists():
        return ModelFiles(checked(folder))
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        base = config["base_model_name_or_path"] or ""
    except FileNotFoundError:
        inside = sorted(path.parent.name for path in folder.glob("*/*config.json") if path.name in _DESCRIPTIONS[:2])
        fix = f"Name one of the folders in it: {', '.join(dict.fromkeys(inside))}." if inside else "Check --model."
        raise InputError(f"{name} has no config.json or adapter_config.json, so it is no model. {fix}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / 'adapter_config.json'} is damaged ({error!r}). Restore it.") from None
    try:
        weights = checked(_folder(base, config.get("revision"), whole))
    except InputError as error:
        raise InputError(
            f"{name} is an adapter, and its base model is missing. {error} "
            "If the base has moved, correct base_model_name_or_path in adapter_config.json."
        ) from None
    return ModelFiles(weights, checked(folder))


def _folder(name: str, revision: str | None, whole: bool) -> Path:
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path.absolute()
    if path.exists() or not is_hub_id(name) or ("/" in name and path.parent.is_dir()):
        raise InputError(f"'{name}' is not a folder or a Hub id. Give the folder that holds the model's config.json.")
    return _download(name, revision, whole)


def _download(name: str, revision: str | None, whole: bool) -> Path:
    from huggingface_hub import snapshot_download

    small = ["*.json", "*.jinja", "*.txt", "*.model", "*.py"]
    with offline_if_unreachable() as offline:
        try:
            # A repository may hold the weights in several formats, and old checkpoints in subfolders.
            for weights in (_WEIGHTS[:1], _WEIGHTS[1:]) if whole else [()]:
                patterns = {"allow_patterns": [*small, *weights], "ignore_patterns": ["*/*"]}
                folder = Path(snapshot_download(name, revision=revision, **patterns))
                if _matching(folder, _WEIGHTS):
                    break
        except Exception as error:  # The Hub's client and its HTTP library share no base class.
            cause = "it is out of reach, and no copy is cached" if offline else str(error).strip().partition("\n")[0]
            raise InputError(
                f"{name} is not a folder, and the Hub did not give it: {cause.rstrip('.')}. "
                "Check the name. A gated or private model needs `hf auth login`."
            ) from None
    return folder


def _with_weights(folder: Path) -> Path:
    if not _matching(folder, _WEIGHTS):
        raise InputError(f"{folder} holds no weights. If it is a sharded checkpoint, merge it into one model first.")
    return folder


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
