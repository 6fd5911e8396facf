from pathlib import Path
from typing import Annotated, Literal

import typer

from prismd.cli.options import Config, Source, check_new, option
from prismd.errors import InputError


def command(
    config: Config,
    cell: Annotated[Literal["rotator", "retarder"], typer.Option(help="The cell to measure.")],
    out: Annotated[Path, option("FILE.csv", "The calibration to write.")],
    wavelength: Annotated[
        list[float] | None, option("NM", "Repeat for several. By default, those of the plan.")
    ] = None,
    points: Annotated[int, option("N", "Voltages in each sweep.", min=30, max=2_000)] = 100,
    source: Source = None,
) -> None:
    """Measure a liquid-crystal cell's retardance by voltage.

    Fill the middle of the picture with steady light, polarised at right angles to the filter's
    axis. If the rig's other cell has no calibration yet, take it out of the light path.

    Example: prismd calibrate-lc rig.toml --cell rotator --out rotator.csv
    """
    from prismd.daemon.config import load_rig
    from prismd.drivers.lc_calibration import VoltageSweep
    from prismd.drivers.plan import Plan
    from prismd.progress import progress

    plans = [
        each.driver
        for name, each in load_rig(config).sources.items()
        if isinstance(each.driver, Plan) and source in (None, name)
    ]
    if len(plans) != 1:
        raise InputError(f'{config}: name one --source whose driver has kind = "plan"')
    check_new(out)
    sweep = VoltageSweep(plans[0], cell, wavelength or [], points)
    with progress(f"measuring the {cell}", points * len(sweep.wavelengths_nm), "frame") as bar:
        retardance = sweep.measure(bar.update)
    out.write_text(retardance.text())
    for nm, (volts, values) in retardance.curves.items():
        span = f"{values[-1] / nm:.2f} to {values[0] / nm:.2f} waves"
        print(f"{nm:g} nm: {span}, from {volts[-1]:.2f} to {volts[0]:.2f} V")
    print(f"wrote {out}; name it as the {cell}'s calibration in {config}")
