from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, given, option


def command(
    folder: Annotated[Path, argument("DIR", "A new or empty folder.")],
    passes: Annotated[int | None, option("N", "How many flight lines.")] = None,
    lines: Annotated[int | None, option("N", "The length of each.")] = None,
    objects: Annotated[int | None, option("N", "How many to hide.")] = None,
    seed: Annotated[int | None, option("N", "Another field.")] = None,
) -> None:
    """Write a simulated survey in raw counts, with its logs, config and truth, to practise on.

    Example: prismd simulate-survey flight
    """
    from prismd.settings import validated
    from prismd.sim.survey import SimSurvey, write_survey

    settings = validated(SimSurvey, given(passes=passes, lines=lines, objects=objects, seed=seed))
    write_survey(folder, settings)
    print(f"Next: prismd detect {folder} --config {folder / 'survey.toml'} --out results")
