from pathlib import Path
from typing import Annotated

from prismd.cli.options import Dark, White, WhiteReflectance, argument, option


def command(
    sweep: Annotated[
        Path, argument("SWEEP", "The ground at every wavelength: a recording, cube or folder.")
    ],
    targets: Annotated[
        list[Path], option("SPECTRUM", "A prior or spectrum; repeat for several.", "--target")
    ],
    white: White = None,
    dark: Dark = None,
    white_reflectance: WhiteReflectance = 1.0,
    count: Annotated[int, option("N", "Bands for each target.", min=1)] = 4,
    polarised_nm: Annotated[
        float, option("NM", "Where to take the four analyser angles.", min=1)
    ] = 700,
) -> None:
    """Choose the bands that show the targets, as a rig's plan.

    Example: prismd bands sweep.mcap --target netting.csv --white white.mcap
    """
    from prismd.cli.stages import calibration
    from prismd.pipeline.materials.sweeps import read_sweep, read_target

    priors = [read_target(path) for path in targets]
    with calibration(white, dark, white_reflectance) as stage:
        ground = read_sweep(sweep, stage)
    chosen = [(prior.name, ground.bands_for(prior, count)) for prior in priors]
    # The polarimetric frames give their own band too.
    union = sorted({nm for _, bands in chosen for nm in bands if abs(nm - polarised_nm) >= 0.5})
    for name, bands in chosen:
        print(f"# {name!r}: {_listed(bands)} nm")
    print("plan = [")
    if union:
        print(f"    {{ wavelength_nm = [{_listed(union)}], analyser_deg = [0] }},")
    print(f"    {{ wavelength_nm = [{polarised_nm:g}], analyser_deg = [0, 45, 90, 135] }},\n]")


def _listed(wavelength_nm: list[float]) -> str:
    return ", ".join(f"{round(nm, 1):g}" for nm in wavelength_nm)
