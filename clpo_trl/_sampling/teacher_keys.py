"""Which key a teacher is sent."""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

OWN_KEY, _OPENAI_KEY = "TEACHER_API_KEY", "OPENAI_API_KEY"


def credentials(address: str) -> dict[str, Any]:
    """For the client, which would send OpenAI's key and the account's ids anywhere, and demands some key."""
    from openai import omit

    if _takes_openai_key(address):
        return {"api_key": _key(OWN_KEY) or _key(_OPENAI_KEY) or "none"}
    further = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    headers: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project", *further), omit)
    key = _key(OWN_KEY) or "none"
    return {"api_key": key, "default_headers": headers | {"Authorization": f"Bearer {key}"}}


def without_keys(text: str) -> str:
    """A server may quote a key. One of a few letters is a stand-in, and may be any word."""
    for name in (OWN_KEY, _OPENAI_KEY):
        text = text.replace(key, f"<{name}>") if len(key := _key(name)) >= 8 else text
    return text


def _key(name: str) -> str:
    return os.environ.get(name, "").strip()


def _takes_openai_key(address: str) -> bool:
    scheme, host, _ = origin = _origin(address)
    with suppress(ValueError):
        if ip_address(host).is_loopback or ip_address(host).is_unspecified:
            return True
    is_openai = scheme == "https" and f".{host}".endswith(".api.openai.com")
    is_named = origin == _origin(os.environ.get("OPENAI_BASE_URL", ""))
    return is_openai or is_named or host in ("localhost", socket.gethostname().lower())


def _origin(address: str) -> tuple[str, str, int]:
    parts = urlsplit(address.strip())
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
