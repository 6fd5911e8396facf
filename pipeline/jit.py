"""Compiling kernels with numba, into a cache that can't be stale and that heals itself."""

import gc
import hashlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from subprocess import DEVNULL, Popen
from threading import Thread
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding as llvm
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.types.misc import unliteral

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but the assumption that no value is NaN or infinite.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
OPTIONS = {"nopython": True, "nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first call. A kernel releases the GIL and checks no bounds.

    It may use kernels and constants from its own folder, and from anywhere in `pipeline/`.
    """
    return cast(Function, _Kernel(function))


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """What Python calls. To another kernel, it stands for its `_Callee`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions=OPTIONS | {"no_cfunc_wrapper": True})
        self._cache = _KernelCache(function)

    @cached_property
    def _callee(self) -> "_Callee":
        return _Callee(self.py_func, targetoptions=OPTIONS | {"no_cpython_wrapper": True})

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    def compile(self, signature: object) -> Any:
        """With numba changed for just so long, since the process may have other uses for it."""
        with global_compiler_lock, ExitStack() as restore:
            codegen = self.targetctx.codegen()
            restore.callback(setattr, codegen, "_library_class", codegen._library_class)
            codegen._library_class = _Library
            if gc.isenabled():  # the compiler makes millions of objects, and keeps most
                restore.callback(gc.enable)
                gc.disable()
            return super().compile(signature)


class _Callee(CPUDispatcher):  # type: ignore[misc]
    """Compiled once for all constant arguments, unless it needs their values, as for a shape."""

    def get_call_template(self, arguments: Any, named: Any) -> Any:
        try:
            return super().get_call_template([*map(unliteral, arguments)], named)
        except NumbaError:
            return super().get_call_template(arguments, named)


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM code, which is optimised and made machine code only if it runs itself.

    numba does both for each callee too, such as `min` or `np.empty`, and again in every caller.
    """

    _final_module: Any
    _for_python = _only_linked = False

    def add_ir_module(self, module: Any) -> None:
        """A callee is told by its wrappers: one for C, which nothing uses, and none for Python."""
        self._for_python |= module.name == "wrapper"
        if module.name == "cfunc_wrapper" and not self._for_python:
            self._only_linked = True
        else:
            super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Python's wrapper has no loop to prepare, and a declaration has nothing at all."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions if module.name != "wrapper" else ():
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if not self._only_linked:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._only_linked:
            self._finalized = True
            self._get_module_for_linking()
            # numba still stores the address of the function's environment in a global.
            names = [each.name for each in self._final_module.global_variables]
            kept = (f'@"{name}" = common global ptr null' for name in names if "NumbaEnv" in name)
            self._final_module = llvm.parse_assembly("\n".join(kept))
        super()._finalize_final_module()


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
            if self._function.__module__ == "prismd.pipeline.spectral.kernels":
                _use_second_core(self._folder)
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


def _use_second_core(folder: Path) -> None:
    """Only the process that makes the folder does. If the other fails, this one compiles all."""
    with suppress(OSError):
        folder.mkdir(parents=True)
        if len(os.sched_getaffinity(0)) > 1:
            command = [sys.executable, "-P", "-m", "prismd.pipeline.first_run"]
            same_code = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            other = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=same_code)
            Thread(target=other.wait, daemon=True).start()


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
