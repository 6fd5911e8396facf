import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from prismd.cli.options import RawSize, Saturation, argument, numbers, option, place
from prismd.errors import InputError

if TYPE_CHECKING:
    from prismd.pipeline.polarimetry.stokes import Stokes

PLANES = ("s0", "s1", "s2", "dolp", "aolp", "p1", "p2")
NAMED_SETS = ([0, 45, 90, 135], [0, 45, 90], [0, 60, 120])
"""Numbers in file names that can only be analyser angles."""


def command(
    inputs: Annotated[
        list[Path], argument("IMAGE...", "A raw mosaic, or an image for each angle.")
    ],
    out: Annotated[Path, option("DIR", "Write TIFFs and pictures here.")],
    angles: Annotated[
        str | None,
        option(
            "DEG,...",
            "Each image's angle, if its name doesn't end in it; or the quadrants or a mosaic's "
            "cell, row by row (90,45,135,0 by default).",
        ),
    ] = None,
    each: Annotated[
        bool, Option("--each", help="Every image is a mosaic; give each a folder.")
    ] = False,
    method: Annotated[str, option("NAME", "adaptive, bilinear or half.")] = "adaptive",
    bayer: Annotated[str | None, option("RGGB", "The pattern of a colour mosaic.")] = None,
    layout: Annotated[
        str | None, option("mosaic|quadrants", "Of one picture, where its look misleads.")
    ] = None,
    size: RawSize = None,
    offset: Annotated[Any, place("A crop's start on the sensor.", "--offset", form="X,Y")] = "0,0",
    flip: Annotated[str, option("x|y|xy", "How a mosaic was mirrored.")] = "",
    dark: Annotated[str, option("LEVEL|IMAGE", "The black level, or a dark frame.")] = "0",
    flat: Annotated[Path | None, option("IMAGE", "A flat field.")] = None,
    matrix: Annotated[
        Path | None, option("TABLE", "Rows of angle and response to S0, S1, S2.")
    ] = None,
    calibration: Annotated[Path | None, option("FILE", "From `prismd calibrate-camera`.")] = None,
    retardance: Annotated[str, option("WAVES,...", "Of a retarder, for each image.")] = "0",
    retarder_deg: Annotated[str, option("DEG,...", "Its fast axis.")] = "45",
    saturation: Saturation = None,
    min_level: Annotated[float | None, option("VALUE", "The least level that has a DoLP.")] = None,
) -> None:
    """Compute Stokes parameters, DoLP and AoLP from images.

    They are written as float TIFFs and as pictures.

    Example: prismd stokes mosaic.png --out results
    """
    from prismd.formats import polarisation
    from prismd.formats.images import MAX_RAW_VALUES, as_saved, read_pages, read_raw
    from prismd.pipeline.polarimetry.analysers import read_matrix
    from prismd.pipeline.polarimetry.stokes import stokes

    results = {out.resolve() / name for name in (*PLANES, "s3")}
    if {path.resolve().with_suffix("") for path in inputs} & results:
        raise InputError(f"the results would overwrite an input in {out}; choose another folder")
    if layout not in (None, "mosaic", "quadrants"):
        raise InputError(f"--layout is mosaic or quadrants, not {layout!r}")
    level = re.fullmatch(r"\d+\.?\d*", dark)
    options: dict[str, Any] = {
        "method": method,
        "bayer": bayer and bayer.upper(),
        "offset": offset,
        "flip": flip,
        "dark": float(dark) if level else read_raw(Path(dark), size),
        "flat": flat and read_raw(flat, size),
        "matrix": matrix and read_matrix(matrix),
        "saturation": saturation,
        "min_level": min_level,
        "planes": PLANES if retardance == "0" else None,
        "calibration": calibration,
        "retardance_waves": numbers(retardance, "--retardance"),
        "retarder_deg": numbers(retarder_deg, "--retarder-deg"),
    }
    degrees = None if angles is None else numbers(angles, "--angles")

    def write(images: Any, degrees: list[float] | None, folder: Path) -> None:
        if images[0].size * (3 if bayer else 1) > MAX_RAW_VALUES:
            raise InputError(f"a Stokes plane may have {MAX_RAW_VALUES:,} values; crop the images")
        _write(stokes(images if len(images) > 1 else images[0], degrees, **options), folder)

    if len(inputs) > 1 and not each:
        images = [read_raw(path, size) for path in inputs]
        if any(image.ndim == 3 for image in images):  # one that is dark or clipped may look grey
            images = [each if each.ndim == 3 else each[..., None].repeat(3, 2) for each in images]
        write(images, degrees or _angles_in_names(inputs), out)
        return
    if len({path.stem for path in inputs}) < len(inputs):
        raise InputError("two mosaics have the same name, and would share a folder")
    for path in inputs:
        images, own, unknown = read_pages(path, size), degrees, not (layout or bayer or calibration)
        stated = as_saved(path)[0]
        options["bayer"] = bayer.upper() if bayer else stated and stated.bayer
        if stated and stated.mosaic_deg and not degrees:
            own = [*stated.mosaic_deg[0], *stated.mosaic_deg[1]]
        elif len(images) > 1:
            if not degrees:
                raise InputError(f"{path}: give the --angles of its {len(images)} pages")
        elif layout == "quadrants" or (unknown and polarisation.has_quadrants(images[0])):
            images = polarisation.quadrants(images[0])
            if not (own := degrees or polarisation.quadrant_angles(images)):
                raise InputError(
                    f"{path}: this looks like four images in quadrants; give their --angles row "
                    "by row, or --layout mosaic"
                )
            print(f"{path}: quadrants at {', '.join(f'{angle:g}°' for angle in own)}, row by row")
        elif images[0].ndim == 3:
            raise InputError(f"{path}: this is a colour picture; a mosaic must be saved raw")
        elif unknown and polarisation.has_bayer_pattern(images[0]):
            raise InputError(
                f"{path}: this looks like a colour mosaic; give its pattern, as in --bayer RGGB "
                "for Sony's sensors, or --layout mosaic if it has no colours"
            )
        write(images, own, out / path.stem if each else out)


def _angles_in_names(paths: list[Path]) -> list[float]:
    """The order of the files is no guide: a shell puts 135 before 45."""
    angles = [float(["nan", *re.findall(r"\d+", path.stem)][-1]) for path in paths]
    if sorted(angles) not in NAMED_SETS:
        raise InputError(
            "the names of these images don't end in their analyser angles; "
            "give --angles, or --each if they are mosaics"
        )
    return angles


def _write(result: "Stokes", folder: Path) -> None:
    import numpy as np
    import tifffile

    from prismd.pipeline.compute.workers import in_parallel
    from prismd.render import annotations, colours, panels

    planes = {name: getattr(result, name) for name in (*PLANES, *result.names)}
    folder.mkdir(parents=True, exist_ok=True)
    colour = result.s0.ndim == 3
    s0, dolp, aolp = (p[..., 1] if colour else p for p in (result.s0, result.dolp, result.aolp))
    shown = dict(zip(("s0", "dolp", "aolp"), panels.stokes_panels(s0, dolp, aolp), strict=True))
    shown["aolp-dolp"] = panels.faded(shown["aolp"], dolp)

    def save(path: Path) -> None:
        if path.suffix == ".png":
            colours.save(path, annotations.with_legend(shown[path.stem]))
        else:
            photometric = "rgb" if colour else "minisblack"
            tifffile.imwrite(path, planes[path.stem], photometric=photometric)

    names = [f"{name}.png" for name in shown] + [f"{name}.tif" for name in planes]
    list(in_parallel(save, (folder / name for name in names)))
    clipped, masked = np.isnan(result.s0).mean(), np.isnan(result.dolp).mean()
    print(f"{clipped:.1%} saturated or missing, {masked - clipped:.1%} too dark → {folder}")
