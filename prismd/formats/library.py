"""Several spectra as one target: a library, a folder, or files that are given one label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.spectrometers import read_measured
from prismd.formats.spectrum import Spectrum, choose, split_choice

MAX_SPECTRA = 256


@dataclass(frozen=True, eq=False)
class Member(Spectrum):
    label: str = ""
    """Of its class. `name` is its own."""


def read_library(given: Path) -> list[Spectrum]:
    """Every spectrum of a file, or the one that `#NAME` picks."""
    path, wanted = split_choice(given)
    measured = read_measured(path)
    if wanted or len(measured.values) == 1:
        return [choose(path, measured, wanted)]
    if (count := len(measured.values)) > MAX_SPECTRA:
        raise InputError(
            f"{path}: it holds {count:,} spectra, and the limit is {MAX_SPECTRA}; choose some by "
            f"name or by number from 1, as in '{path.name}#{count}'"
        )
    numbered = measured._replace(names=None)
    found = (choose(path, numbered, str(number + 1)) for number in range(count))
    names = measured.names or [f"{path.stem}-{number + 1}" for number in range(count)]
    return [member(each, path.stem, name) for each, name in zip(found, names, strict=True)]


def read_targets(paths: Iterable[Path], classes: Mapping[str, Sequence[Path]]) -> list[Spectrum]:
    spectra = [each for path in paths for each in read_library(path)]
    for label, files in classes.items():
        spectra += [member(each, label, each.name) for each in read_targets(files, {})]
    return spectra


def in_classes(
    given: Iterable[Path], base: Path = Path()
) -> tuple[list[Path], dict[str, list[Path]]]:
    """The plain files, and by label those of each folder and each `LABEL=PATH`."""
    plain: list[Path] = []
    classes: dict[str, list[Path]] = {}
    for path in given:
        label, equals, rest = str(path).partition("=")
        if equals and "/" not in label and not split_choice(base / path)[0].exists():
            classes.setdefault(label, []).extend(files_of([Path(rest)], base))
        elif (base / path).is_dir():
            classes.setdefault((base / path).resolve().name, []).extend(files_of([path], base))
        else:
            plain.append(path)
    return plain, classes


def files_of(given: Iterable[Path], base: Path = Path()) -> list[Path]:
    """With a folder's files in its place, apart from headers and USGS wavelength records."""
    files = []
    for path in given:
        if not (folder := (base / path).absolute()).is_dir():
            files.append(path)
            continue
        inside = [
            each
            for each in sorted(folder.iterdir(), key=envi.natural_order)
            if each.is_file() and each.suffix.lower() != ".hdr"
            if not (each.name.startswith(".") or "_Wavelengths_" in each.name)
        ]
        if not inside:
            raise InputError(f"{path}: this folder holds no spectrum")
        files += inside
    return files


def member(spectrum: Spectrum, label: str, name: str) -> Member:
    return Member(**{**vars(spectrum), "name": name, "label": label})


def labels_of(spectra: Sequence[Spectrum]) -> tuple[str, ...]:
    """Each one's class, or else its name, which is numbered where two share one."""
    names = [each.name for each in spectra if not isinstance(each, Member)]
    return tuple(
        each.label
        if isinstance(each, Member)
        else each.name + f"-{index + 1}" * (names.count(each.name) > 1)
        for index, each in enumerate(spectra)
    )
