from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from prismd.cli.options import Config
from prismd.errors import InputError, explain


def command(
    config: Config,
    probe: Annotated[
        bool, typer.Option(help="Open each device and ask what it is. Nothing moves or fires.")
    ] = True,
) -> None:
    """Check a config, the files that it names and its devices, and report every problem.

    Example: prismd check configs/sim-pushbroom.toml
    """
    from prismd.daemon.config import load_rig
    from prismd.pipeline.stage import Stage, check_fit

    problems: dict[str, str] = {}

    @contextmanager
    def noting(key: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            if explain(error) != problems.get(f"sources.{name}.driver"):
                problems[f"sources.{name}.{key}"] = explain(error)

    for name, source in load_rig(config).sources.items():
        driver = source.driver
        print(f"{name}: {' → '.join(part.kind for part in (driver, *source.stages))}")
        with noting("driver"):
            driver.check()
        for key, ask in driver.probes().items() if probe else ():
            with noting(f"driver.{key}"):
                print(f"  {key}: {ask()}", flush=True)
        stages: list[Stage] = []
        for index, settings in enumerate(source.stages):
            with noting(f"stages.{index}"):
                stages.append(settings.build())
        with noting("stages"):
            check_fit(driver.sensor(), stages if len(stages) == len(source.stages) else ())
    if problems:
        raise InputError("\n".join(f"{config}: {key}: {why}" for key, why in problems.items()))
    print(f"{config} is ready to run" if probe else f"{config} is valid; no device was probed")
