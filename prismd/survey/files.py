"""The inputs of one call, and where each one's results go."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.addresses import VIDEOS, camera_address, without_password
from prismd.formats.cube import is_tiff, stored_cube
from prismd.formats.run_folder import written_by_prismd
from prismd.text import printable

log = logging.getLogger(__name__)

CUBES = (".hdr", ".tif", ".tiff", ".h5", ".hdf5", ".he5", ".nc", ".mat", ".npy")
HEADWALL = re.compile(r"(raw_\d+)(_rdk?|_rf|_or)*\.hdr")
STACK = (
    "if they are the bands of one capture, align them (`prismd register`) and stack them "
    "(`gdal_merge.py -separate`)"
)
ENVI_DATA = re.compile(r"(?i)raw_\d+|.*\.(raw|bi[lp]|bsq|hyspex)")


@dataclass(frozen=True)
class File:
    name: str
    path: Path
    folder: Path
    """Where its own results go."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))


def list_files(
    inputs: Sequence[Path],
    out: Path,
    suffixes: Collection[str] = CUBES,
    aids: Collection[Path] = (),
    whole: Collection[Path] = (),
) -> list[File]:
    """Each cube once, though a pattern may name both its header and its data.

    `aids` are the references and the like, which a folder of inputs may hold too. A folder that
    is in `whole` is one input.
    """
    skipped = set(map(_identity, aids))
    paths: dict[Path, Path] = {}
    for given in inputs:
        if suffixes == CUBES and (camera_address(given) or given.suffix.lower() in VIDEOS):
            raise InputError(without_password(f"{given}: video needs a YOLO --model or a --config"))
        opened = given.is_dir() and given not in whole
        for path in _within(given, suffixes, skipped) if opened else [given]:
            paths.setdefault(_identity(path), path)
    if suffixes == CUBES and len(paths) > 1:
        _refuse_bands(paths.values())
    stems = ["camera" if camera_address(path) else path.stem for path in paths.values()]
    names = _apart(stems, [key.parent.name.rpartition("@")[2] for key in paths])
    names = _apart(names, [str(number + 1) for number in range(len(names))])
    return [
        File(name, path, out / name if len(paths) > 1 else out)
        for name, path in zip(names, paths.values(), strict=True)
    ]


def _refuse_bands(paths: Collection[Path]) -> None:
    """Files of one band, one size and one place are a capture, and no use one by one."""
    seen: dict[object, Path] = {}
    for path in paths:
        view = None
        with suppress(InputError, OSError):  # it will fail aloud in its turn
            if _has_one_band(path):
                view = (cube := stored_cube(path)).data.shape, cube.grid
        if view and (first := seen.setdefault(view, path)) != path:
            raise InputError(
                f"{first} and {path} have one band each; {STACK}, or else search one at a time"
            )


def _has_one_band(path: Path) -> bool:
    if not is_tiff(path):
        return envi.read_header(envi.find_files(path)[0]).bands == 1
    from prismd.formats.geotiff import open_raster

    with open_raster(path) as file:
        return bool(file.count == 1 and not file.subdatasets)


def _identity(path: Path) -> Path:
    return min([path, *envi.companions(path)]).resolve()


def _apart(names: list[str], prefixes: list[str]) -> list[str]:
    """Names that repeat get their prefixes, where that tells them apart."""
    pairs = list(zip(prefixes, names, strict=True))
    repeats, twins = Counter(names), Counter(pairs)
    return [f"{p}-{name}" if repeats[name] > 1 == twins[p, name] else name for p, name in pairs]


def _within(folder: Path, suffixes: Collection[str], skipped: set[Path]) -> list[Path]:
    """Without the makers' references, or our own results. Data that has lost its header,
    as in a power cut, is listed so that it fails aloud."""
    ours = written_by_prismd(folder)
    found = [
        each
        for each in sorted(folder.iterdir(), key=envi.natural_order)
        if each not in ours
        and not each.name.lower().startswith((".", "darkref", "whiteref"))
        and each.is_file()
        and (each.suffix.lower() in suffixes or (".hdr" in suffixes and _is_orphan(each)))
        and _identity(each) not in skipped
    ]
    if not found:
        pictures = any(each.suffix.lower() in (".png", ".jpg", ".bmp") for each in folder.iterdir())
        raise InputError(
            f"{folder}: this folder has no {', '.join(sorted(suffixes))} file"
            + f". Its pictures need a YOLO --model; or {STACK}" * pictures
        )
    return _once_each(found)


def _once_each(paths: list[Path]) -> list[Path]:
    """Of the forms of one Headwall cube, the raw one, or else the most processed."""
    forms: dict[object, list[Path]] = {}
    for path in paths:
        forms.setdefault(m[1] if (m := HEADWALL.fullmatch(path.name)) else path, []).append(path)
    kept = [max(same, key=lambda p: (p.stem == raw, len(p.stem))) for raw, same in forms.items()]
    if left := sorted(path.stem for path in {*paths} - {*kept}):
        log.info("passing over %d other forms of the same cubes, such as %s", len(left), left[0])
    return kept


def _is_orphan(path: Path) -> bool:
    return bool(ENVI_DATA.fullmatch(path.name)) and not envi.companions(path)


def fail(problems: dict[File, str]) -> None:
    """Raise one error that names each bad file, if there is any."""
    if problems:
        named = (why if f.path.stem in why else f"{f.path}: {why}" for f, why in problems.items())
        raise InputError(without_password("\n".join(named)))
