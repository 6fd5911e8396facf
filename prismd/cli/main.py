"""The `prismd` command. Each module in `commands/` is one subcommand."""

import atexit
import gc
import io
import logging
import os
import pkgutil
import sys
from importlib import import_module

import typer

from prismd.cli.group import Command, app
from prismd.errors import InputError, explain


def group(package: str, wanted: str = "") -> typer.Typer:
    """A command for each module's `command` function or app, and a group for each subpackage.

    Those modules import their heavy needs inside the function, so that start-up stays quick.
    If one of them is `wanted`, the others are not loaded at all.
    """
    module = import_module(package)
    commands = app(module.__doc__)
    found = {each.name.replace("_", "-"): each for each in pkgutil.iter_modules(module.__path__)}
    for name in [wanted] if wanted in found else found:
        each = found[name]
        path = f"{package}.{each.name}"
        command = group(path) if each.ispkg else import_module(path).command
        if isinstance(command, typer.Typer):
            commands.add_typer(command, name=name)
        else:
            commands.command(name, cls=Command)(command)
    return commands


def _use_utf8() -> None:
    """Whatever the locale: for the terminal, for files and their names, and in child processes."""
    if sys.getfilesystemencoding() != "utf-8" and "-Xutf8" not in sys.orig_argv:
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-Xutf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def main() -> None:
    _use_utf8()
    # prismd has threads of its own; idle BLAS threads would only spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The collector would spend half a second on numba's many objects, at import and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="prismd: %(message)s")
    logging.getLogger("prismd").setLevel(logging.INFO)
    try:
        group("prismd.cli.commands", *sys.argv[1:2])(prog_name="prismd")
    except (InputError, OSError) as error:
        print(f"prismd: {explain(error)}", file=sys.stderr)
        sys.exit(2)
