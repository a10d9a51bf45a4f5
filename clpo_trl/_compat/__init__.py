"""The only code that names a private member of another library. `tests/compat` states what we assume of each.

`members` has what we call and read, and `hooks` what we override.
"""

import warnings

import trl
from packaging.version import Version

from clpo_trl._errors import InputError

TESTED_TRL = (1, 20)


def check_trl_version() -> None:
    found, tested = Version(trl.__version__).release[:2], ".".join(map(str, TESTED_TRL))
    message = f"clpo-trl is tested with TRL {tested}, but TRL {trl.__version__} is installed."
    fix = f'Run `pip install "trl=={tested}.*"`.'
    if found < TESTED_TRL:
        raise InputError(f"{message} {fix}")
    if found > TESTED_TRL:
        warnings.warn(f"{message} Its results may be wrong without any error. {fix}", stacklevel=1)


check_trl_version()  # before any import from TRL can fail with a less helpful message
