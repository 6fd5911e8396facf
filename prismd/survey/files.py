"""The inputs of one call, and where each one's results go."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from prismd.errors import InputError
from prismd.formats import envi

CUBES = (".hdr", ".tif", ".tiff")
ENVI_DATA = re.compile(r"(?i)raw_\d+|.*\.(raw|bi[lp]|bsq|hyspex)")
OUTPUTS = (
    *("candidates.csv", "candidates.geojson", "candidates.gpx", "chance.csv"),
    *("coverage.geojson", "map.tif", "report.html"),
)
"""What the survey as a whole writes. With one input, that is in the input's own folder."""


@dataclass(frozen=True)
class File:
    name: str
    path: Path
    folder: Path
    """Where its own results go."""


def list_files(
    inputs: Sequence[Path],
    out: Path,
    suffixes: Collection[str] = CUBES,
    aids: Collection[Path] = (),
) -> list[File]:
    """Each cube once, though a pattern may name both its header and its data.

    `aids` are the references and the like, which a folder of inputs may hold too.
    """
    skipped = set(map(_identity, aids))
    paths: dict[Path, Path] = {}
    for given in inputs:
        for path in _within(given, suffixes, skipped) if given.is_dir() else [given]:
            paths.setdefault(_identity(path), path)
    for name in *OUTPUTS, "score.tif":
        if (out / name).resolve() in {*paths, *skipped}:
            raise InputError(
                f"{out / name} is an input, which a result would replace; change --out"
            )
    names = _apart([path.stem for path in paths.values()], [key.parent.name for key in paths])
    names = _apart(names, [str(number + 1) for number in range(len(names))])
    return [
        File(name, path, out / name if len(paths) > 1 else out)
        for name, path in zip(names, paths.values(), strict=True)
    ]


def _identity(path: Path) -> Path:
    return min([path, *envi.companions(path)]).resolve()


def _apart(names: list[str], prefixes: list[str]) -> list[str]:
    """Names that repeat get their prefixes, where that tells them apart."""
    pairs = list(zip(prefixes, names, strict=True))
    repeats, twins = Counter(names), Counter(pairs)
    return [f"{p}-{name}" if repeats[name] > 1 == twins[p, name] else name for p, name in pairs]


def _within(folder: Path, suffixes: Collection[str], skipped: set[Path]) -> list[Path]:
    """Without Headwall's and Specim's references, or our own maps. Data that has lost its header,
    as in a power cut, is listed so that it fails aloud."""
    ours = ("score.tif", "map.tif") if (folder / "report.html").is_file() else ()
    found = [
        each
        for each in sorted(folder.iterdir(), key=envi.natural_order)
        if each.name not in ours
        and not each.name.lower().startswith((".", "darkref", "whiteref"))
        and each.is_file()
        and (each.suffix.lower() in suffixes or (".hdr" in suffixes and _is_orphan(each)))
        and _identity(each) not in skipped
    ]
    if not found:
        raise InputError(f"{folder}: this folder has no {', '.join(sorted(suffixes))} file")
    return found


def _is_orphan(path: Path) -> bool:
    return bool(ENVI_DATA.fullmatch(path.name)) and not envi.companions(path)


def fail(problems: dict[File, str]) -> None:
    """Raise one error that names each bad file, if there is any."""
    if problems:
        named = (
            text if f.path.stem in text else f"{f.path}: {text}" for f, text in problems.items()
        )
        raise InputError("\n".join(named))
