"""The config reference, made from the settings models: `python -m prismd.daemon.reference`."""

import json
from collections.abc import Iterator
from importlib.metadata import distribution
from inspect import cleandoc
from typing import Any, get_args

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from prismd.daemon.config import Rig
from prismd.settings import Plugin, Settings, choices

INTRODUCTION = """# Config reference

A rig is one TOML file: `prismd init` writes one and `prismd check` tests it. Relative paths start
at the file's folder. An unknown key is an error, but letter case counts neither in a key nor in a
fixed choice. A table with a `kind` takes the keys listed under that kind.

This page is made from the settings models by `python -m prismd.daemon.reference > docs/config.md`.
"""
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    plugins = [
        (each.group.removeprefix("prismd."), each.name, each.load())
        for each in sorted(distribution("prismd").entry_points, key=lambda e: (e.group, e.name))
        if each.group.startswith("prismd.")
    ]
    done: set[type] = set()
    parts = [INTRODUCTION, "## The file\n", *_tables(Rig, done)]
    heading = ""
    for group, kind, model in plugins:
        if isinstance(model, type) and issubclass(model, Settings):
            if group != heading:
                parts.append(f"## {(heading := group).capitalize()}\n")
            parts += [f'### `kind = "{kind}"`\n', *_tables(model, done)]
    return "\n".join(parts)


def _tables(model: type[Settings], done: set[type]) -> Iterator[str]:
    """The model's keys, and then those of any table in it that has not been listed yet."""
    if model.__doc__:
        yield cleandoc(model.__doc__).split("\n\n")[0] + "\n"
    fields = {key: field for key, field in model.model_fields.items() if key != "kind"}
    if fields:
        rows = (f"| `{key}` | {_default(f)} | {_meaning(f)} |" for key, f in fields.items())
        yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows, ""])
    for field in fields.values():
        for inner in _models(field.annotation):
            if inner not in done and not inner.is_open():
                done.add(inner)
                yield f"#### {inner.__name__} table\n"
                yield from _tables(inner, done)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or isinstance(value, Settings):
        return ""
    return f"`{json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)}`"


def _meaning(field: FieldInfo) -> str:
    notes = [" ".join((field.description or "").split())]
    for inner in _models(field.annotation):
        if issubclass(inner, Plugin) and inner.is_open():
            name = inner.group.removeprefix("prismd.")
            notes.append(f"See [{name}](#{name}).")
        else:
            notes.append(f"See [{inner.__name__}](#{inner.__name__.lower()}-table).")
    if fixed := [f"`{each}`" for each in choices(field.annotation)]:
        notes.append(f"Choices: {', '.join(dict.fromkeys(fixed))}.")
    limits = [
        f"{sign} {getattr(rule, name):,g}"
        for rule in field.metadata
        for name, sign in BOUNDS.items()
        if getattr(rule, name, None) is not None
    ]
    if limits:
        notes.append(f"({', '.join(limits)})")
    return " ".join(notes).strip().replace("|", r"\|")


def _models(annotation: Any) -> list[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models(argument)]


if __name__ == "__main__":
    print(reference(), end="")
