import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import Config, option
from prismd.errors import InputError, explain
from prismd.formats.addresses import without_password

LIBRARIES = "prismd", "genicam", "harvesters", "pymavlink", "pyserial"


def command(
    config: Config,
    probe: Annotated[
        bool,
        typer.Option(help="Open each device, and take a frame where nothing fires for it."),
    ] = True,
    report: Annotated[
        Path | None,
        option("FILE", "Write every command, reply and camera feature here, for a bug report."),
    ] = None,
) -> None:
    """Report every problem in a config, its files and devices.

    Example: prismd check rig.toml
    """
    if report and report.suffix.lower() == config.suffix.lower():
        raise InputError(f"{report}: that could overwrite a config; name a file such as report.txt")
    with _transcribed(report) if report else nullcontext():
        _check(config, probe)


def _check(config: Path, probe: bool) -> None:
    from prismd.daemon.config import load_rig
    from prismd.drivers.device import transcript
    from prismd.pipeline.stage import Stage, check_fit

    problems: dict[str, str] = {}

    def say(line: str) -> None:
        print(line, flush=True)
        transcript.info("%s", line)

    @contextmanager
    def noting(key: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            if explain(error) != problems.get(f"sources.{name}.driver"):
                problems[f"sources.{name}.{key}"] = explain(error)

    for name, source in load_rig(config).sources.items():
        driver = source.driver
        say(f"{name}: {' → '.join(part.kind for part in (driver, *source.stages))}")
        if transcript.isEnabledFor(logging.INFO):
            transcript.info("%s", without_password(driver.model_dump_json(indent=2)))
        with noting("driver"):
            driver.check()
        for key, ask in driver.probes().items() if probe else ():
            with noting(f"driver.{key}"):
                say(f"  {key}: {ask()}")
        stages: list[Stage] = []
        for index, settings in enumerate(source.stages):
            with noting(f"stages.{index}"):
                stages.append(settings.build())
        with noting("stages"):
            check_fit(driver.sensor(), stages if len(stages) == len(source.stages) else ())
    if problems:
        raise InputError("\n".join(f"{config}: {key}: {why}" for key, why in problems.items()))
    say(f"{config} is ready to run" if probe else f"{config} is valid; no device was probed")


@contextmanager
def _transcribed(report: Path) -> Iterator[None]:
    """Each line is written at once, so a library that hangs or crashes loses none."""
    from importlib.metadata import version

    from prismd.drivers.device import transcript

    handler = logging.FileHandler(report, "w", "utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    transcript.addHandler(handler)
    transcript.setLevel(logging.DEBUG)
    versions = ", ".join(f"{each} {version(each)}" for each in LIBRARIES)
    transcript.info("%s, Python %s, %s", versions, platform.python_version(), platform.platform())
    try:
        yield
    except Exception as error:
        transcript.info("%s", explain(error))
        raise
    finally:
        print(f"wrote {report}")
