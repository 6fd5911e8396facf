from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import given
from prismd.errors import InputError


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    passes: Annotated[int | None, typer.Option(metavar="N", help="How many flight lines.")] = None,
    lines: Annotated[int | None, typer.Option(metavar="N", help="The length of each.")] = None,
    objects: Annotated[int | None, typer.Option(metavar="N", help="How many to hide.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another field.")] = None,
) -> None:
    """Write a simulated survey in raw counts, with its logs, config and truth, to practise on.

    Example: prismd simulate-survey flight
    """
    from prismd.settings import validated
    from prismd.sim.survey import SimSurvey, write_survey

    settings = validated(SimSurvey, given(passes=passes, lines=lines, objects=objects, seed=seed))
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")
    write_survey(folder, settings)
    print(f"Next: prismd detect {folder} --config {folder / 'survey.toml'} --out results")
