"""The base of every settings model, and finding drivers and stages by their `kind`."""

import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from prismd.errors import InputError
from prismd.text import read_text

MAX_CONFIG_MB = 4


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if not path.is_absolute():  # as typed on Windows
        path = Path(str(path).replace("\\", "/"))
    return (folder / os.path.expanduser(path)).absolute()  # noqa: PTH111  (it keeps an unknown ~name)


def _existing(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113  (it takes a name that is too long, too)
        raise ValueError(f"there is no file {path}")
    return path


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path; a relative one starts at the config file's folder."""
ConfigFile = Annotated[ConfigPath, AfterValidator(_existing)]
"""A file that the settings depend on, such as a target, calibration or model."""


class Settings(BaseModel):
    """Frozen, documented fields. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, given: Any) -> Any:
        """Letter case counts neither in a key nor in one of its fixed choices."""
        if not isinstance(given, dict) or cls.is_open():
            return given
        known: dict[str, Any] = {}
        for typed, value in given.items():
            key = typed if typed in cls.model_fields else str(typed).lower()
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {typed!r}; {suggest(key, [*cls.model_fields])}")
            if key in known:
                raise ValueError(f"the key {key!r} is given twice")
            known[key] = _as_chosen(value, choices(cls.model_fields[key].annotation))
        return known

    @classmethod
    def is_open(cls) -> bool:
        """Whether this model only stands for others, which have keys of their own."""
        return False


class Plugin(Settings):
    """Settings whose `kind` names an entry point in `group`, which is their real class."""

    group: ClassVar[str]
    kind: str

    @classmethod
    def is_open(cls) -> bool:
        return "group" in vars(cls)

    @model_validator(mode="wrap")
    @classmethod
    def _choose_class(
        cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Self:
        chosen: Self
        if cls.is_open() and isinstance(given, dict):
            known = installed(cls.group)
            rest = {key: value for key, value in given.items() if str(key).lower() != "kind"}
            kind = _as_chosen(
                "".join(str(given[key]) for key in given.keys() - rest), [*known.names]
            )
            if kind not in known.names:
                problem = f"unknown kind {kind!r}" if kind else "the key 'kind' is missing"
                raise ValueError(f"{problem}; {suggest(kind, sorted(known.names))}")
            chosen = known[kind].load().model_validate(rest | {"kind": kind}, context=info.context)
        else:
            chosen = validate(given)
        return chosen


def installed(group: str) -> EntryPoints:
    """The entry points of a group, from every installed package."""
    return _entry_points(group, *sys.path)


@cache  # a search takes longer than detecting in a small cube
def _entry_points(group: str, *path: str) -> EntryPoints:
    return entry_points(group=group)


def choices(annotation: Any) -> list[str]:
    """The fixed texts that a field may hold."""
    inner = get_args(annotation)
    if get_origin(annotation) is Literal:
        return [each for each in inner if isinstance(each, str)]
    return [choice for each in inner for choice in choices(each)]


def _as_chosen(value: Any, known: list[str]) -> Any:
    if known and isinstance(value, list | tuple):
        return [_as_chosen(each, known) for each in value]
    alike = [each for each in known if isinstance(value, str) and each.lower() == value.lower()]
    return alike[0] if len(alike) == 1 else value


def leaves(value: Any) -> Iterator[Any]:
    """The values inside any nesting of tables and lists."""
    if not isinstance(value, dict | list | tuple):
        yield value
        return
    for each in value.values() if isinstance(value, dict) else value:
        yield from leaves(each)


def with_leaves(value: Any, change: Callable[[Any], Any], leaf_key: str | None = None) -> Any:
    """The same nesting, with each of those values changed. A table with `leaf_key` is one."""
    if isinstance(value, list | tuple):
        return [with_leaves(each, change, leaf_key) for each in value]
    if isinstance(value, dict) and leaf_key not in value:
        return {key: with_leaves(each, change, leaf_key) for key, each in value.items()}
    return change(value)


def check_choice(what: str, given: str, known: Sequence[str]) -> None:
    if given not in known:
        raise InputError(f"unknown {what} {given!r}; {suggest(str(given), [*known])}")


def suggest(word: str, known: list[str]) -> str:
    close = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"


Model = TypeVar("Model", bound=Settings)


def validated(model: type[Model], given: dict[str, Any], file: Path | None = None) -> Model:
    """Settings from plain values, or an `InputError` that names the file and each bad key."""
    try:
        return model.model_validate(given, context={"folder": file.parent} if file else None)
    except ValidationError as error:
        problems = (
            (file, ".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, "))
            for each in error.errors()
        )
        lines = (": ".join(str(part) for part in problem if part) for problem in problems)
        raise InputError("\n".join(lines)) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", read_text(path, MAX_CONFIG_MB))
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply") from None
    except ValueError as error:
        hint = "; put a Windows path in 'single quotes'" if "\\" in str(error) else ""
        line = re.search(r"line (\d+)", str(error))
        if line and (odd := re.search(r"[\xa0\u2018-\u201d]", text.split("\n")[int(line[1]) - 1])):
            hint = f"; type a plain space or quote in place of its {unicodedata.name(odd[0])}"
        raise InputError(f"{path}: {error}{hint}") from None
