"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Split = Literal["train", "val", "test"]
Config = Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The rig's config.")]
Targets = Annotated[
    list[Path] | None,
    typer.Option(
        "--target",
        metavar="SPECTRUM",
        help="A spectrum to look for; repeat for several. With none, anomalies are reported.",
    ),
]
Reject = Annotated[
    list[Path] | None,
    typer.Option(metavar="SPECTRUM", help="A look-alike that must not be reported; repeatable."),
]
Model = Annotated[Path | None, typer.Option(metavar="FILE.onnx", help="A trained model.")]
Keys = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A station's folder, from `prismd keys`.")
]
Method = Annotated[
    str | None, typer.Option(metavar="NAME", help="The detector, such as cem, mf, ace, sam or rx.")
]
FalseAlarmRate = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="The chance that a pixel of ordinary ground is reported."),
]
Saturation = Annotated[
    float | None,
    typer.Option(metavar="VALUE", help="Where the sensor clips, such as 4095, if no header says."),
]
Source = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which source, if there are several.")
]
White = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A white panel, taken with the same plan.")
]
Dark = Annotated[Path | None, typer.Option(metavar="FILE", help="Frames with the lens covered.")]
WhiteReflectance = Annotated[
    float, typer.Option(metavar="SHARE", help="The white panel's reflectance.")
]


def given(**options: object) -> dict[str, object]:
    """Those options that the user set."""
    return {name: value for name, value in options.items() if value is not None}
