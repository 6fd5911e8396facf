from pathlib import Path
from typing import Annotated

from prismd.cli.options import Source, argument, option
from prismd.messages import Region


def command(
    recording: Annotated[
        Path, argument("RECORDING", "Of a grey diffuse panel, lit by both lasers.")
    ],
    region: Annotated[Region | None, option("X0 Y0 X1 Y1", "The panel. [the middle half]")] = None,
    source: Source = None,
) -> None:
    """Measure the dual-band stage's band_ratio.

    Example: prismd pairs ratio panel.mcap --region 300 300 500 500
    """
    import numpy as np

    from prismd.training.dual_band.export import band_ratios

    low, median, high = np.percentile(band_ratios(recording, source, region), (10, 50, 90))
    print(f"band_ratio = {median:.3f}  # 80% of the region is within {low:.3f} to {high:.3f}")
