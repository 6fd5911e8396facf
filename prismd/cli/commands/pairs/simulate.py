from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    blocks: Annotated[
        int, Option(metavar="N", min=3, max=10_000, help="Training blocks in each range bin.")
    ] = 30,
) -> None:
    """Write labelled, simulated pairs of ten classes in 13 range bins.

    Example: prismd pairs simulate --out pairs
    """
    from prismd.sim.dual_band.data_set import write_data_set

    print(f"{write_data_set(out, blocks):,} simulated pairs → {out / 'data.yaml'}")
