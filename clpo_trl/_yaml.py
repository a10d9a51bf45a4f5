"""Read YAML within limits. A few lines of aliases can stand for gigabytes, and deep nesting overflows the stack."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from clpo_trl._errors import InputError

DEEPEST, MOST_VALUES, MOST_CHARACTERS, LONGEST_VALUE = 30, 20_000, 10_000_000, 100_000


class _Size(NamedTuple):
    """Of a value with its aliases written out."""

    depth: int
    values: int
    characters: int


def read_yaml(text: str, path: Path, most_values: int = MOST_VALUES) -> Any:
    try:
        _measure(text, path, most_values)
        return yaml.safe_load(text)
    except InputError:
        raise
    except (ValueError, yaml.YAMLError) as error:
        detail = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} cannot be read as YAML: {detail}") from None


def _measure(text: str, path: Path, most_values: int) -> None:
    """From the parser's events, which come one by one and build nothing."""
    anchors: dict[str | None, _Size] = {}
    unfinished: list[tuple[str | None, _Size]] = [(None, _Size(0, 0, 0))]
    for event in yaml.parse(text, yaml.SafeLoader):
        where = f"{path}, line {getattr(event.start_mark, 'line', 0) + 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, _Size(1, 1, 0)))
            anchors[event.anchor] = _Size(DEEPEST + 1, 0, 0)  # an alias inside its own anchor never ends
            size = _Size(0, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size = unfinished.pop()
            anchors[anchor] = size
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = _Size(0, 1, len(event.value))
            if size.characters > LONGEST_VALUE:
                raise InputError(f"{where}: a value is over {LONGEST_VALUE:,} characters long. Shorten it.")
        elif isinstance(event, yaml.AliasEvent):
            size = anchors.get(event.anchor, _Size(0, 0, 0))
        else:
            continue
        anchor, (depth, values, characters) = unfinished[-1]
        unfinished[-1] = anchor, _Size(max(depth, size.depth + 1), values + size.values, characters + size.characters)
        if len(unfinished) - 1 + size.depth > DEEPEST:
            raise InputError(f"{where}: values are nested more than {DEEPEST} deep. Flatten them.")
        if (
            sum(s.values for _, s in unfinished) > most_values
            or sum(s.characters for _, s in unfinished) > MOST_CHARACTERS
        ):
            raise InputError(
                f"{where}: with its aliases written out, the file has over {most_values:,} values or "
                f"{MOST_CHARACTERS:,} characters. Shorten it."
            )
