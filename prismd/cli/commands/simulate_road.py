from pathlib import Path
from typing import Annotated

import typer


def _count(text: str) -> object:
    return typer.Option(metavar="N", min=0, max=1_000_000, help=text)


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    train: Annotated[int, _count("Images in clear weather, to learn from.")] = 2000,
    val: Annotated[int, _count("Other images in clear weather.")] = 300,
    test: Annotated[int, _count("Images in fog.")] = 500,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Chooses the roads.")] = 0,
) -> None:
    """Write labelled polarisation mosaics of simulated roads, as a YOLO data set.

    Example: prismd simulate-road road --train 200 --val 50 --test 50
    """
    from prismd.sim.road_dataset import write_dataset

    print(write_dataset(folder, {"train": train, "val": val, "test": test}, seed))
