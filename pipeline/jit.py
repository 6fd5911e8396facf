"""Compiling kernels with numba, into a cache that can't be stale."""

import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but the assumption that no value is NaN or infinite.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    """Compile on first call. A kernel releases the GIL and checks no bounds.

    It may use kernels and constants from its own folder, and from anywhere in `pipeline/`.
    """
    compiled = numba.njit(nogil=True, fastmath=FAST_MATH, error_model="numpy")(function)
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(Path(inspect.getfile(function)).parent))
    try:
        own = function.__module__.startswith("prismd.")
        compiled._cache = (_QuickCache if own else FunctionCache)(function)
    finally:
        numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads without importing numba's compiler, which is a fifth of a short command's time.

    That serves any kernel that hashes no text.
    """

    def load_overload(self, signature: object, context: object) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _cache_folder(package: Path) -> Path:
    """numba notices a change only in a kernel's own file, so key the folder by all it may use."""
    key = hashlib.sha256(_digest(Path(__file__).parent, "**/*.py") + _digest(package, "*.py"))
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "prismd"
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("CACHE_DIRECTORY") or home
    return Path(root, key.hexdigest()[:16])


@cache
def _digest(folder: Path, pattern: str) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob(pattern))))).digest()


class _FirstRunNotice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, _: object) -> None:
        if not self.given:
            self.given = True
            log.info("compiling kernels for this machine; later runs start faster")

    def on_end(self, _: object) -> None:
        """Required of a listener."""


event.register("numba:compile", _FirstRunNotice())
