"""Tell a Hub id from a path, and ask once whether the Hub answers."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

_PATIENCE_SECONDS = 5


def is_hub_id(name: str) -> bool:
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return True


def is_in_reach(again: bool = False) -> bool:
    """As it was when first asked, unless `again`."""
    from huggingface_hub import constants

    if again:
        _answers.cache_clear()
    return not constants.HF_HUB_OFFLINE and _answers(constants.ENDPOINT)


@contextmanager
def offline_if_unreachable() -> Iterator[bool]:
    """Yields whether the Hub is out of reach. If so, its clients read their cache at once, not after minutes."""
    from huggingface_hub import constants

    with ExitStack() as stack:
        if is_offline := not is_in_reach():
            # `datasets` copies the switch when it is imported.
            for module in filter(None, (constants, sys.modules.get("datasets.config"))):
                stack.callback(setattr, module, "HF_HUB_OFFLINE", module.HF_HUB_OFFLINE)
                vars(module)["HF_HUB_OFFLINE"] = True
        yield is_offline


@cache
def _answers(endpoint: str) -> bool:
    from huggingface_hub import get_session

    try:
        return get_session().head(endpoint, timeout=_PATIENCE_SECONDS).status_code not in (502, 503, 504)
    except Exception:  # The HTTP library, and so its exceptions, changes between versions of the client.
        return False
