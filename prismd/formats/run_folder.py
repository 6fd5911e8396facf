"""The folder of `--out`. It holds the results of one run, beside whatever else users keep there."""

import json
import logging
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from zlib_ng import zlib_ng

from prismd.errors import InputError
from prismd.formats.writing import write_atomically

log = logging.getLogger(__name__)

MANIFEST, EARLIER = ".prismd-results.json", "earlier-run"
OF_A_SOURCE = "detections.jsonl", "gaps.jsonl", "score.tif", "detections.geojson", "review.jsonl"
UNLISTED = (
    *OF_A_SOURCE,
    *("boxes.jpg", ".findings.msgpack", ".quicklook.npy", "chance.csv", "map.tif", "report.html"),
    *("candidates.csv", "candidates.geojson", "candidates.gpx", "coverage.geojson"),
)
"""What version 1 wrote, without a manifest."""


class RunFolder:
    """A manifest lists what prismd wrote, with checksums of the tables, and only that is replaced.

    Earlier results wait in `earlier-run/` from `begin` until `complete`, so that a run which fails
    neither loses them nor passes them off as its own.
    """

    def __init__(self, out: Path, paths: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
        """Refuse, before any work, if writing `paths` would replace an input or a user's file."""
        self._out, self._names = out, {str(path.relative_to(out)) for path in paths}
        self._ours = _manifest(out)
        given = {path.resolve() for path in inputs}
        for name in sorted({*self._names, *self._ours}):
            if (path := out / name).exists() and path.resolve() in given:
                raise InputError(f"{path} is an input, which a result would replace; change --out")
            if path.exists() and name not in self._ours:
                raise InputError(f"prismd did not write {path}; move it, or change --out")

    def begin(self, keep: Collection[Path] = ()) -> None:
        """The paths to `keep` are part of this run too."""
        waiting = {name for name in self._ours if name.startswith(f"{EARLIER}/")}
        for name in self._ours:
            if name in waiting or (path := self._out / name) in keep or not path.is_file():
                continue
            if not self._keep_if_edited(name):
                waiting.add(aside := f"{EARLIER}/{name}")
                (self._out / aside).parent.mkdir(parents=True, exist_ok=True)
                path.rename(self._out / aside)
                self._prune(path)
        self._save(dict.fromkeys(sorted(waiting | self._names)))

    @classmethod
    @contextmanager
    def amending(cls, out: Path, names: Collection[str]) -> Iterator[Path]:
        """Gives a folder in which to write anew some of a finished run's files."""
        run = cls(out, [out / name for name in names])
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as folder:
            yield Path(folder)
            for new in Path(folder).iterdir():
                run._keep_if_edited(new.name)
                run._ours[new.name] = _crc(new.replace(out / new.name))
        run._save(run._ours)

    def complete(self) -> None:
        for name in self._ours.keys() - self._names:
            (self._out / name).unlink(missing_ok=True)
            self._prune(self._out / name)
        # Hidden files may be written later, as by a review.
        written = (n for n in sorted(self._names) if (self._out / n).is_file() or "/." in f"/{n}")
        self._save({name: _crc(self._out / name) for name in written})

    def _keep_if_edited(self, name: str) -> bool:
        path, crc = self._out / name, self._ours.get(name)
        if edited := bool(crc and path.is_file() and crc != _crc(path)):
            copies = (path.with_stem(f"{path.stem}-edited-{n}") for n in count(1))
            path = path.rename(next(each for each in copies if not each.exists()))
            log.warning("%s had been edited, and is kept as %s", name, path)
        return edited

    def _save(self, ours: dict[str, int | None]) -> None:
        self._ours = ours
        write_atomically(self._out / MANIFEST, json.dumps(ours, indent=0).encode())

    def _prune(self, path: Path) -> None:
        with suppress(OSError):  # at the first folder that isn't empty
            for parent in path.relative_to(self._out).parents[:-1]:
                (self._out / parent).rmdir()


def _crc(path: Path) -> int | None:
    return checksum(path) if path.suffix in (".csv", ".geojson", ".gpx", ".kml", ".plan") else None


def checksum(path: Path) -> int:
    crc = 1
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib_ng.crc32(block, crc)
    return crc


def _manifest(out: Path) -> dict[str, int | None]:
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((out / MANIFEST).read_bytes()).items()
        return {name: crc for name, crc in listed if not {"/", ".."} & {*Path(name).parts}}
    marked = (each.parent for each in (*out.glob("gaps.jsonl"), *out.glob("*/gaps.jsonl")))
    of_another_run = MANIFEST, "report.html"
    folders = [f for f in marked if f == out or not any((f / n).exists() for n in of_another_run)]
    folders += [out] * bool(folders and (out / "candidates.csv").exists())
    return dict.fromkeys(str((f / name).relative_to(out)) for f in folders for name in UNLISTED)


def written_by_prismd(folder: Path) -> set[Path]:
    return {folder / name for name in _manifest(folder)}
