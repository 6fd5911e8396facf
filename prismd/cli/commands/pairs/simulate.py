from pathlib import Path
from typing import Annotated

from prismd.cli.options import option


def command(
    out: Annotated[Path, option("DIR", "A new or empty folder.")],
    blocks: Annotated[
        int, option("N", "Training blocks in each range bin.", min=3, max=10_000)
    ] = 30,
) -> None:
    """Write labelled, simulated pairs of ten classes in 13 range bins.

    Example: prismd pairs simulate --out pairs
    """
    from prismd.sim.dual_band.data_set import write_data_set

    print(f"{write_data_set(out, blocks):,} simulated pairs → {out / 'data.yaml'}")
