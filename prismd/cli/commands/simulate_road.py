from typing import Annotated

from prismd.cli.options import BareFolder, NewFolder, option, out_folder


def command(
    folder: BareFolder = None,
    out: NewFolder = None,
    train: Annotated[
        int, option("N", "Images in clear weather, to learn from.", min=0, max=1_000_000)
    ] = 2000,
    val: Annotated[int, option("N", "Other images in clear weather.", min=0, max=1_000_000)] = 300,
    test: Annotated[int, option("N", "Images in fog.", min=0, max=1_000_000)] = 500,
    seed: Annotated[int, option("N", "Chooses the roads.", min=0)] = 0,
) -> None:
    """Write a YOLO data set of simulated polarimetric roads.

    Example: prismd simulate-road --out road --train 200 --val 50 --test 50
    """
    from prismd.sim.road_dataset import write_dataset

    print(write_dataset(out_folder(out, folder), {"train": train, "val": val, "test": test}, seed))
