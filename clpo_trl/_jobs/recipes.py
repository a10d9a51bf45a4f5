"""Find a recipe, and read it into a flat mapping."""

from pathlib import Path
from typing import Any

import yaml

from clpo_trl._errors import InputError
from clpo_trl._files import detect_encoding

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "_recipes" if (_PACKAGE / "_recipes").is_dir() else _PACKAGE.parent / "recipes"
MAX_BYTES = 1_000_000


def read_recipe(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The recipe's keys, over those of the recipe that it `extends`."""
    path = _find(name, folder)
    if path in seen:
        raise InputError(f"{path} extends itself. Remove one `extends`.")
    recipe = _load(path)
    dataset = recipe.get("dataset_name")
    if isinstance(dataset, str) and dataset and not Path(dataset).exists() and (path.parent / dataset).exists():
        recipe["dataset_name"] = str(path.parent / dataset)
    base = recipe.pop("extends", None)
    return recipe if base is None else read_recipe(str(base), path.parent, (*seen, path)) | recipe


def _find(name: str, folder: Path) -> Path:
    for root, relative in ((folder, Path(name).expanduser()), (BUNDLED, name.removeprefix("recipes/"))):
        for candidate in (root / relative, root / f"{relative}.yaml"):
            if candidate.is_file():
                return candidate.resolve()
    bundled = sorted(
        path.relative_to(BUNDLED).with_suffix("").as_posix()
        for path in BUNDLED.glob("*/*.yaml")
        if path.parent.name != "accelerate_configs"
    )
    raise InputError(f"There is no recipe {name!r}. Give a YAML file, or one of these: {', '.join(bundled)}.")


def _load(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which no recipe is. Is it the data set?")
    encoding = detect_encoding(path)
    try:
        text = path.read_text(encoding=encoding)
        recipe, node = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        detail = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} cannot be read as YAML: {detail}") from None
    if not isinstance(recipe, dict) or node is None:
        raise InputError(f"{path} must hold `option: value` lines.")
    lines: dict[str, int] = {}
    for key, _ in node.value:
        line = key.start_mark.line + 1
        if key.value in lines:
            raise InputError(f"{path} sets {key.value} twice, on lines {lines[key.value]} and {line}. Remove one.")
        lines[key.value] = line
    return {str(key): value for key, value in recipe.items()}
