from typing import Annotated

from prismd.cli.options import BareFolder, NewFolder, given, option, out_folder


def command(
    folder: BareFolder = None,
    out: NewFolder = None,
    passes: Annotated[int | None, option("N", "How many flight lines.")] = None,
    lines: Annotated[int | None, option("N", "The length of each.")] = None,
    objects: Annotated[int | None, option("N", "How many to hide.")] = None,
    seed: Annotated[int | None, option("N", "Another field.")] = None,
) -> None:
    """Write a simulated survey to practise on.

    It is in raw counts, and comes with its logs, config and truth.

    Example: prismd simulate-survey --out flight
    """
    from prismd.settings import validated
    from prismd.sim.survey import SimSurvey, write_survey

    settings = validated(SimSurvey, given(passes=passes, lines=lines, objects=objects, seed=seed))
    write_survey(folder := out_folder(out, folder), settings)
    print(f"Next: prismd detect {folder} --config {folder / 'survey.toml'} --out results")
