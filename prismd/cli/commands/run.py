from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.options import Config


def command(
    config: Config,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="Stop this long after the drivers start."),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="DIR|FILE.mcap", help="Record to this folder, or to one new file."),
    ] = None,
) -> None:
    """Run a rig until it is stopped.

    Example: prismd run configs/sim-pushbroom.toml
    """
    from prismd.daemon.config import load_rig
    from prismd.daemon.service import Daemon
    from prismd.daemon.systemd import log_to_stderr

    log_to_stderr()
    daemon = Daemon(load_rig(config), record=record)
    daemon.stop_on_signals()
    daemon.run(duration)
