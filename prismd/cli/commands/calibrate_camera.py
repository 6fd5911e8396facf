import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from prismd.cli.options import RawSize, Saturation, Source, argument, check_new, numbers, option
from prismd.errors import InputError
from prismd.messages import Array, Optics, Sensor

MAX_VALUES = 1 << 29
Capture = tuple[str, list[Array], Sensor]
"""`dark`, `flat` or an angle; its frames; and their camera."""


def command(
    given: Annotated[Path, argument("CONFIG.toml|FOLDER", "The rig, or frames saved from it.")],
    out: Annotated[Path, option("FILE.npz", "The calibration to write.")],
    steps: Annotated[
        int, option("N", "A rig's angles in half a turn.", "--points", "--steps", min=4, max=60)
    ] = 12,
    frames: Annotated[int, option("N", "A rig's frames at each.", min=1, max=256)] = 64,
    source: Source = None,
    angles: Annotated[str, option("DEG,...", "The files' cell, row by row.")] = "90,45,135,0",
    bayer: Annotated[str, option("RGGB", "The files' colours.")] = "",
    size: RawSize = None,
    saturation: Saturation = None,
) -> None:
    """Measure each pixel's dark level, gain and analyser.

    For a polarisation camera. It needs even light and a good polariser, which the rig's rotator
    turns if it has one. A folder holds files or subfolders named dark, flat (if any) and by angle,
    such as 000 to 165.

    Example: prismd calibrate-camera rig.toml --out camera.npz
    """
    import numpy as np

    from prismd.formats.camera_calibration import CameraCalibration
    from prismd.formats.polarisation import has_bayer_pattern
    from prismd.pipeline.full_scale import image_scale
    from prismd.pipeline.polarimetry.calibrate import average, fit

    check_new(out)
    cell, bayer = numbers(angles, "--angles"), bayer.upper()
    if len(cell) != 4 or bayer not in ("", "RGGB", "BGGR", "GRBG", "GBRG"):
        raise InputError("--angles takes four numbers, and --bayer RGGB, BGGR, GRBG or GBRG")
    means: dict[str, Array] = {}
    kinds = set()
    captures = _saved(given, size) if given.is_dir() else _taken(given, source, steps, frames)
    for name, images, sensor in captures:
        kinds |= {(image.shape, image.dtype.name) for image in images}
        if len(kinds) > 1 or images[0].ndim != 2 or any(side % 2 for side in images[0].shape):
            raise InputError(f"{name}: all must be raw mosaics of one type and even size: {kinds}")
        if images[0].size * len(means) > MAX_VALUES:
            raise InputError(f"the angles may have {MAX_VALUES:,} pixels in all; take fewer")
        clips = saturation or image_scale(sensor, *images).saturation
        means[name] = average(name, images, np.inf if name == "dark" else clips)  # darks are even
    if "dark" not in means:
        raise InputError(f"{given}: it has no image or folder named dark")
    dark, flat = means.pop("dark"), means.pop("flat", None)
    mosaic_deg, bayer = np.reshape(sensor.mosaic_deg or cell, (2, 2)), sensor.bayer or bayer
    sweep = {float(name.strip("°")): mean for name, mean in means.items()}
    matrix, residual = fit(dark, flat, sweep, mosaic_deg)
    if not bayer and has_bayer_pattern(np.nan_to_num(matrix[0])):
        raise InputError("this looks like a colour mosaic; give its pattern, as in --bayer RGGB")
    CameraCalibration(dark, matrix, mosaic_deg, bayer, images[0].dtype.name, residual).write(out)
    dead = np.isnan(matrix[0]).sum()
    print(f"residual error {residual:.2%} of the signal; {dead:,} dead pixels; wrote {out}")


def _saved(folder: Path, size: str | None) -> Iterator[Capture]:
    from prismd.formats.images import SUFFIXES, read_pages

    groups: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")) + sorted(folder.glob("[!.]*/[!.]*")):
        if path.suffix.lower() in (*SUFFIXES, ".raw", ".bin"):
            name = re.sub(r"\d+x\d+", "", path.stem if path.parent == folder else path.parent.name)
            found = re.findall("dark|flat", name.lower())
            found = found or [f"{float(n):g}°" for n in re.findall(r"\d+(?:\.\d+)?", name)]
            if not found:
                raise InputError(f"{path}: name it or its folder dark, flat, or by its angle")
            groups.setdefault(found[-1], []).append(path)
    for name, paths in groups.items():
        yield name, [page for path in paths for page in read_pages(path, size)], Sensor()


def _taken(config: Path, source: str | None, steps: int, frames: int) -> Iterator[Capture]:
    import time

    from msgspec.structs import replace

    from prismd.daemon.config import load_rig
    from prismd.drivers.cameras.shutter import Shutter
    from prismd.drivers.device import LOOK_S, sleep_until
    from prismd.drivers.free_running import FreeRunning
    from prismd.drivers.plan import Plan
    from prismd.sim.bench import bench
    from prismd.sim.camera import SimCamera

    drivers = (s.driver for name, s in load_rig(config).sources.items() if source in (None, name))
    rigs = [d for d in drivers if isinstance(d, Plan | FreeRunning) and d.camera.layout == "mosaic"]
    if len(rigs) != 1:
        raise InputError(f'{config}: name one --source whose camera has layout = "mosaic"')
    rig = rigs[0]
    camera = rig.camera.in_even_light() if isinstance(rig.camera, SimCamera) else rig.camera
    optics, first = (rig.optics, rig.steps()[0]) if isinstance(rig, Plan) else ((), Optics())
    motorised = any("analyser_deg" in optic.controls() for optic in optics)

    def ask(task: str, polariser: bool, blocked: bool = False, deg: float | None = None) -> None:
        if isinstance(rig.camera, SimCamera):
            print(f"{task}: done on the simulated bench")
            bench().arrange(polariser, blocked, deg)
        else:
            input(f"{task}, then press Enter ")

    def take(name: str, angle: float = 0) -> Capture:
        for element in elements:
            while not element.ready():
                time.sleep(LOOK_S)
            state = element.move(replace(first, analyser_deg=angle, retardance_waves=0))
            angle = state.get("analyser_deg", angle)
            sleep_until(element.settled)
        return name or f"{angle:g}°", [shutter.snap().data for _ in range(frames)], stream.sensor

    with ExitStack() as stack:
        elements = [stack.enter_context(optic.open()) for optic in optics]
        stream = stack.enter_context(camera.open())
        shutter = Shutter(stream, rig.camera.timeout_s)
        stream.start("software")
        ask("Cover the lens", polariser=False, blocked=True)
        yield take("dark")
        ask("Fill the picture with even light, without the polariser", polariser=False)
        yield take("flat")
        ask("Put the polariser before the lens", polariser=True)
        for angle in (180 * step / steps for step in range(steps)):
            if not motorised:
                ask(f"Turn the polariser to {angle:g}°", polariser=True, deg=angle)
            yield take("", angle)
