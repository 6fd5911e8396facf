from pathlib import Path
from typing import Annotated

from typer import Option

from prismd.cli.options import argument


def command(
    data: Annotated[Path, argument("DIR", "From `prismd pairs export`.")],
    replace: Annotated[bool, Option("--replace", help="Also replace existing labels.")] = False,
) -> None:
    """Give each box the class of the folder in DIR/tracks that holds its track's picture.

    Example: prismd pairs label pairs
    """
    from prismd.formats.yolo_dataset import open_dataset
    from prismd.training.dual_band.tracks import label_by_track

    for what, count in label_by_track(open_dataset(data), replace).items():
        print(f"pairs {what}: {count:,}")
