"""What a checkpoint holds of its method's state.

A built-in method's is plain, and joins the manifest. That of a user's method may be anything, and so is a pickle. It is
read only when the user names such a method.
"""

import pickle
import weakref
from pathlib import Path
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._files import require_known_version
from clpo_trl._processes.ranks import on_main
from clpo_trl.methods import Method
from clpo_trl.methods._choice import built_in

FILE_NAME = "method.pkl"
VERSION = 1
_at_first: dict[int, bytes] = {}
"""By the id of each method that has run."""


def frozen(method: Method) -> bytes:
    """Raises as soon as the state holds what no checkpoint could."""
    state = method.state_dict()
    try:
        return pickle.dumps({"version": VERSION, "method": type(method).__qualname__, "state": state})
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"The state_dict of {type(method).__name__} cannot be saved: {error}") from None


def restore(method: Method, state: bytes) -> None:
    stored = pickle.loads(state)
    require_known_version(stored, VERSION, FILE_NAME)
    if stored["method"] == type(method).__qualname__:  # a resume may be told to go on with another
        method.load_state_dict(stored["state"])


def rewind(method: Method) -> None:
    """Each run begins with the state that the first found, or one seed would learn from the one before."""
    if id(method) in _at_first:
        return restore(method, _at_first[id(method)])
    _at_first[id(method)] = frozen(method)
    weakref.finalize(method, _at_first.pop, id(method))


def save(method: Method, checkpoint: Path) -> dict[str, Any]:
    """Returns what the manifest is to hold."""
    if type(method) in built_in().values():
        return method.state_dict()
    (checkpoint / FILE_NAME).write_bytes(frozen(method))
    return {}


def load(method: Method, checkpoint: Path, manifest: dict[str, Any]) -> None:
    """On every process."""
    if type(method) in built_in().values():
        if state := {key: manifest.get(key, fresh) for key, fresh in method.state_dict().items()}:
            method.load_state_dict(state)
    elif pickled := on_main(lambda: (path := checkpoint / FILE_NAME).exists() and path.read_bytes()):
        restore(method, pickled)
