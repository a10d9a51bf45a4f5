"""Find the encoding of a text file, as editors, Excel and PowerShell save them."""

import logging
from pathlib import Path
from typing import Any

import chardet

from clpo_trl._errors import InputError

logger = logging.getLogger(__name__)

_READ = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_REFUSED = ("cp1251", "gb18030", "cp932")
"""Nearly any bytes decode as Windows-1252, so without these a Russian, Chinese or Japanese file would be garbled."""


def detect_encoding(path: Path) -> str:
    data = path.read_bytes()
    options: dict[str, Any] = {"include_encodings": _READ + _REFUSED, "no_match_encoding": None, "compat_names": False}
    encoding = chardet.detect(data, max_bytes=len(data) + 1, **options)["encoding"]
    if encoding not in _READ:
        raise InputError(f"{path}: its encoding is not clear. Save the file as UTF-8 (in Excel, 'CSV UTF-8').")
    if encoding == "cp1252":
        logger.warning("%s: not UTF-8, so read as Windows-1252. If that is wrong, save it as UTF-8.", path)
    return str(encoding)
