from pathlib import Path
from typing import Annotated, Any

from prismd.cli.options import Source, argument, place


def command(
    recording: Annotated[
        Path, argument("RECORDING", "Of a grey diffuse panel, lit by both lasers.")
    ],
    box: Annotated[Any, place("The panel, or else the middle half.", "--box", "--region")] = None,
    source: Source = None,
) -> None:
    """Measure the dual-band stage's band_ratio.

    Example: prismd pairs ratio panel.mcap --box 300,300,500,500
    """
    import numpy as np

    from prismd.training.dual_band.export import band_ratios

    low, median, high = np.percentile(band_ratios(recording, source, box), (10, 50, 90))
    print(f"band_ratio = {median:.3f}  # 80% of the region is within {low:.3f} to {high:.3f}")
