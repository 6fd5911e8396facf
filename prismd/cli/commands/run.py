from pathlib import Path
from typing import Annotated

from prismd.cli.options import Config, option


def command(
    config: Config,
    duration: Annotated[
        float | None, option("SECONDS", "Stop this long after the drivers start.", min=0)
    ] = None,
    record: Annotated[
        Path | None, option("DIR|FILE.mcap", "Record to this folder, or to one new file.")
    ] = None,
) -> None:
    """Run a rig until it is stopped.

    Example: prismd run rig.toml --duration 60
    """
    from prismd.daemon.config import load_rig
    from prismd.daemon.service import Daemon
    from prismd.daemon.systemd import log_to_stderr

    log_to_stderr()
    daemon = Daemon(load_rig(config), record=record)
    daemon.stop_on_signals()
    daemon.run(duration)
