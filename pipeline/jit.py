"""Compiling kernels with numba, into a cache that can't be stale and that heals itself."""

import hashlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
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
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


class _KernelCache(NullCache):  # type: ignore[misc]
    """A file for each compiled form, behind its checksum, since damaged machine code would run.

    One that is damaged is compiled and written again. One that can't be written is done without.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._source = function, Path(inspect.getfile(function))
        self._folder = _cache_folder(self._source.parent)

    def load_overload(self, signature: object, context: Any) -> Any:
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:32], stored[32:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        # numba's compiler is a fifth of a short command's time, and only hashing text needs it.
        if self._function.__module__.startswith("prismd."):
            rtsys.initialize(context)
        else:
            context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: object, result: Any) -> None:
        if result.library.has_dynamic_globals or result.lifted:  # they hold in this process alone
            return
        code = serialize.dumps(result._reduce())
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(signature, result.codegen).write_bytes(hashlib.sha256(code).digest() + code)
        except OSError as error:
            _warn_once(f"cannot keep compiled kernels in {self._folder.parent}: {error.strerror}")

    def _path(self, signature: object, codegen: Any) -> Path:
        function = self._function
        cells = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        which = self._source.name, function.__module__, function.__code__.co_firstlineno, cells
        form = which, signature, codegen.magic_tuple(), numba.__version__, sys.version
        key = hashlib.sha256(ascii(form).encode()).hexdigest()[:32]
        return self._folder / f"{function.__name__}-{key}.kernel"


@cache
def _warn_once(text: str) -> None:
    log.warning("%s; each start will compile them again", text)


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
