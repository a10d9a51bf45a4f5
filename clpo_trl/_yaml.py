"""Read YAML within limits. A few lines of aliases can stand for gigabytes, and deep nesting overflows the stack."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from clpo_trl._errors import InputError

DEEPEST, MOST_VALUES, MOST_CHARACTERS, LONGEST_VALUE = 30, 20_000, 10_000_000, 100_000
_TOO_DEEP = f"values are nested more than {DEEPEST} deep. Flatten them."


def read_yaml(text: str, path: Path, most_values: int = MOST_VALUES) -> Any:
    try:
        if (root := yaml.compose(text, yaml.SafeLoader)) is not None:
            _measure(root, most_values)
        return yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    except (ValueError, yaml.YAMLError) as error:
        detail = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} cannot be read as YAML: {detail}") from None


def _measure(root: yaml.Node, most_values: int) -> None:
    """An alias is its anchor's node once more, so this walk writes the aliases out."""
    waiting, values, characters = [(root, 0)], 0, 0
    while waiting:
        node, depth = waiting.pop()
        where = f"at line {node.start_mark.line + 1}"
        if depth > DEEPEST:
            raise ValueError(f"{where}, {_TOO_DEEP}")
        if not isinstance(node, yaml.ScalarNode):
            children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            waiting += [(child, depth + 1) for child in children]
        elif len(node.value) > LONGEST_VALUE:
            raise ValueError(f"{where}, a value is over {LONGEST_VALUE:,} characters long. Shorten it.")
        else:
            characters += len(node.value)
        if (values := values + 1) > most_values or characters > MOST_CHARACTERS:
            limits = f"{most_values:,} values or {MOST_CHARACTERS:,} characters"
            raise ValueError(f"{where}, with its aliases written out, the file has over {limits}. Shorten it.")
