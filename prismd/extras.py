"""Packages that only some uses need."""

from collections.abc import Iterator
from contextlib import contextmanager

from prismd.errors import InputError


@contextmanager
def needing(extra: str, use: str) -> Iterator[None]:
    """Around the imports that one of prismd's extras provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise InputError(f"{use} needs {package}: pip install 'prismd[{extra}]'") from None
