"""How commands show their help and read their arguments."""

import re
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

JOBS = {
    "Try it without a sensor": ["demo", "simulate-survey"],
    "Search a survey's files": ["info", "spectrum", "detect", "review"],
    "Set up and run a rig": ["devices", "init", "check", "run", "ctl", "unit", "keys"],
    "Use what a rig puts out": ["listen", "forward", "replay", "export"],
    "In the lab": ["stokes", "register", "calibrate-camera", "calibrate-lc", "prior", "bands"],
    "Data sets and training": ["simulate-road", "pairs", "train", "eval"],
}
"""The sections of `prismd --help`."""
COORDINATES = {"--box": 4, "--region": 4, "--pixel": 2, "--offset": 2}
"""How many numbers these options take, with commas or spaces between them."""


def app(text: str | None) -> typer.Typer:
    commands = typer.Typer(
        cls=_Group,
        help=text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    commands.callback()(lambda: None)  # or a group of one would become that command
    return commands


class _Group(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for each in self, *self.commands.values():
            # After \b, click does not break the line, so an example can be pasted.
            each.help = (each.help or "").replace("\n\nExample:", "\n\n\b\nExample:")
            each.short_help = each.help.partition("\n")[0]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in ({"Commands": [*self.commands]} if ctx.parent else JOBS).items():
            with formatter.section(job):
                formatter.write_dl([(n.ljust(width), self.commands[n].short_help) for n in names])


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for at, name in reversed([*enumerate(args, 1)]):
            values = args[at : at + (count := COORDINATES.get(name, 0))]
            if count and sum(bool(re.fullmatch(r"-?[\d.]+", each)) for each in values) == count:
                args = [*args[:at], ",".join(values), *args[at + count :]]
        return super().parse_args(ctx, args)
