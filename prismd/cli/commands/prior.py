from pathlib import Path
from typing import Annotated, Any

from prismd.cli.options import Dark, White, WhiteReflectance, argument, option, place
from prismd.errors import InputError


def command(
    captures: Annotated[
        list[Path],
        argument("CAPTURE...", "A sample's recording, or its images or cubes, or their folder."),
    ],
    out: Annotated[Path, option("FILE.csv", "The prior; its name labels detections.")],
    white: White = None,
    dark: Dark = None,
    white_reflectance: WhiteReflectance = 1.0,
    box: Annotated[Any, place("The sample; by default the middle half.", "--box")] = None,
) -> None:
    """Measure a material's spectrum and polarisation.

    The result serves `bands` and the materials stage.

    Example: prismd prior sample.mcap --white white.mcap --out netting.csv
    """
    from prismd.cli.stages import calibration
    from prismd.pipeline.materials.captures import prior_of, reflectance_frames
    from prismd.pipeline.materials.priors import write_prior

    if out.suffix.lower() != ".csv":
        raise InputError(f"{out}: a prior's name ends in .csv")
    with calibration(white, dark, white_reflectance) as stage:
        frames = reflectance_frames(captures, stage)
    write_prior(out, prior := prior_of(out.stem, frames, box))
    degrees = (f"{dolp:.3f} at {nm:g} nm" for nm, *_, dolp in prior.rows if dolp >= 0)
    print(f"{len(prior.rows)} wavelengths, DoLP {', '.join(degrees)} → {out}")
