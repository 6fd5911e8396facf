import getpass
import os
from typing import Annotated

from prismd.cli.options import Config, option


def command(
    config: Config,
    user: Annotated[str | None, option("NAME", "Who runs the daemon; by default, you.")] = None,
) -> None:
    """Print a hardened systemd unit that runs this config.

    Example: prismd unit rig.toml | sudo tee /etc/systemd/system/prismd.service
    """
    from prismd.daemon.config import load_rig
    from prismd.daemon.unit import unit_text

    user = user or os.environ.get("SUDO_USER") or getpass.getuser()
    print(unit_text(config, load_rig(config), user), end="")
