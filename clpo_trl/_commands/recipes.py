"""Find a recipe, and read it and its bases into layers of options."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from clpo_trl._errors import InputError
from clpo_trl._files import open_text, reading
from clpo_trl._yaml import read_yaml
from clpo_trl.methods._choice import flat_keys, idle_keys

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "_recipes" if (_PACKAGE / "_recipes").is_dir() else _PACKAGE.parent / "recipes"
MAX_BYTES = 1_000_000
MOST_BASES = 20
DEFAULT = object()
"""The value of a key that undoes what a base recipe sets."""
_NULL_LIFTS = ("max_completion_length", "vllm_importance_sampling_clip_max", "pad_to_multiple_of", "shuffle_dataset")
"""TRL's options for which null means none, and not the default."""

Layer = dict[str, Any]


def merged(layers: Iterable[Layer]) -> Layer:
    """Each layer's options, over those of the layers before it.

    One that names another method keeps only those of the earlier method's options that the new one takes too. An
    instance has all of its own.
    """
    options: Layer = {}
    for layer in layers:
        if (method := layer.get("method", DEFAULT)) not in (DEFAULT, options.get("method")):
            dropped = idle_keys(method) if isinstance(method, str) else idle_keys(method) | flat_keys().keys()
            dropped |= {"method_options"} if "method" in options else set()
            options = {key: value for key, value in options.items() if key not in dropped}
        options |= layer
        if isinstance(own := layer.get("method_options"), dict):  # so that an option has one name in all layers
            options |= {key: value for key, value in own.items() if key in flat_keys()}
            options["method_options"] = {key: value for key, value in own.items() if key not in flat_keys()} or DEFAULT
    return {key: value for key, value in options.items() if value is not DEFAULT}


def read_recipe(name: str) -> Layer:
    return merged(read_layers(name).values())


def read_layers(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[Path, Layer]:
    """The keys of each recipe that this one `extends`, and last its own."""
    path = _find(name, folder)
    if path in seen:
        raise InputError(f"{path} extends itself. Remove one `extends`.")
    if len(seen) > MOST_BASES:
        raise InputError(f"{seen[0]} extends a chain of more than {MOST_BASES} recipes. Merge some.")
    recipe = _load(path)
    if "dataset_name" in recipe:
        recipe["dataset_name"] = _beside(path, recipe["dataset_name"])
    if sets := recipe.get("validation_sets"):
        recipe["validation_sets"] = [_set_beside(path, word) for word in (sets if isinstance(sets, list) else [sets])]
    base = recipe.pop("extends", None)
    bases = {} if base is None else read_layers(str(base), path.parent, (*seen, path))
    undone = {key: DEFAULT for key, value in recipe.items() if value is None and (bases or key not in _NULL_LIFTS)}
    return bases | {path: recipe | undone}


def _beside(recipe: Path, name: Any) -> Any:
    """Data that the working folder lacks may be beside the recipe. A bundled recipe's own data always is."""
    moved = isinstance(name, str) and name and (recipe.is_relative_to(BUNDLED) or not os.path.exists(name))
    return str(recipe.parent / name) if moved and os.path.exists(recipe.parent / name) else name


def _set_beside(recipe: Path, word: Any) -> Any:
    if not isinstance(word, str) or set(word).isdisjoint("=./"):  # a benchmark's name
        return word
    name, equals, file = word.rpartition("=")
    return name + equals + _beside(recipe, file)


def _find(name: str, folder: Path) -> Path:
    for root, relative in ((folder, Path(name).expanduser()), (BUNDLED, name.removeprefix("recipes/"))):
        for candidate in (root / relative, root / f"{relative}.yaml"):
            if os.path.isfile(candidate):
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
    with reading(path), open_text(path) as file:
        text = file.read()
    recipe, node = read_yaml(text, path), yaml.compose(text, yaml.SafeLoader)
    if not isinstance(recipe, dict) or node is None:
        raise InputError(f"{path} must hold `option: value` lines.")
    lines: dict[str, int] = {}
    for key, _ in node.value:
        line = key.start_mark.line + 1
        if key.value in lines:
            raise InputError(f"{path} sets {key.value} twice, on lines {lines[key.value]} and {line}. Remove one.")
        lines[key.value] = line
    return {str(key): value for key, value in recipe.items()}
