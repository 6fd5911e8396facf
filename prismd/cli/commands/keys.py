from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, option


def command(
    folder: Annotated[Path, argument("DIR", "Where the keys go.")],
    station: Annotated[
        str, option("NAME", "Run it again with a new name for each station.")
    ] = "station",
) -> None:
    """Make the keys with which a ground station reaches a rig.

    Example: prismd keys keys
    """
    from prismd.keys import RIG, make_keys

    make_keys(folder, station)
    print(
        f"Add this to the rig's config, and restart the daemon:\n\n"
        f"    [remote]\n"
        f"    keys = '{(folder / RIG).absolute()}'\n"
        f'    publish = "tcp://*:7460"\n'
        f'    # control = "tcp://*:7461"\n'
        f'    # frames = "tcp://*:7462"\n\n'
        f"Move {folder / station} to the ground station, and there run:\n\n"
        f"    prismd listen tcp://RIG:7460 --keys {station}"
    )
