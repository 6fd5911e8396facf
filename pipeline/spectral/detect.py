"""`prismd.detect` and its result."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import ArrayLike

from prismd.extras import needing
from prismd.formats.cube import CubeLike, open_cube
from prismd.formats.grid import located
from prismd.formats.library import in_classes, member, read_targets
from prismd.formats.line_times import dropped_gap, dropped_lines
from prismd.formats.spectrum import Spectrum, SpectrumLike, as_spectrum, labelled_spectra
from prismd.messages import Array, Detection, Gap, Scores
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.objects import is_doubted, sigmas_of
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.verdicts import with_verdicts
from prismd.settings import validated

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

COLUMNS = "label", "sigmas", "score", "x", "y", "lon", "lat", "error_m", "pixels", "box"
MAX_NUMBERED = 20


@dataclass(frozen=True, eq=False)
class Result:
    score: Array
    """(lines, samples), or (lines, samples, labels) for several; NaN where not examined."""
    labels: tuple[str, ...]
    detections: list[Detection]
    gaps: list[Gap]
    doubted: list[Detection]
    """What passed the threshold and then failed another test, which `details["reason"]` names.
    With a `review_rate`, these are among the detections too."""
    light: str | None
    """How the light was found, where the spectra depend on it."""

    def table(self) -> Any:
        """The detections as a pandas `DataFrame`, the strongest first, with their details."""
        with needing("notebook", "a table"):
            import pandas
        rows = [asdict(each) | (each.details or {}) for each in self._ranked()]
        details = chain.from_iterable(each.details or () for each in self.detections)
        return pandas.DataFrame(rows, columns=[*dict.fromkeys([*COLUMNS, *details])])

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Draw each label's scores, and number the detections by their rows in the table."""
        from matplotlib import colormaps
        from matplotlib.figure import Figure

        planes, ranked = np.moveaxis(np.atleast_3d(self.score), 2, 0), self._ranked()
        across, down = min(len(planes), 3), -(-len(planes) // 3)
        figure = figure or Figure((5 * across, 5 * down), layout="compressed")
        colours = colormaps["inferno"].with_extremes(bad="grey")
        for index, (label, plane) in enumerate(zip(self.labels, planes, strict=True), 1):
            axes = figure.add_subplot(down, across, index, xlabel="sample", ylabel="line")
            low = np.median(plane[np.isfinite(plane)])
            extent = 0, plane.shape[1], len(plane), 0
            figure.colorbar(axes.imshow(plane, colours, vmin=low, extent=extent), label="score")
            axes.set_aspect("auto" if len(plane) > 3 * plane.shape[1] else 1)
            own = {row: (d.x, d.y) for row, d in enumerate(ranked) if d.label == label}
            axes.plot(*np.reshape([*own.values()], (-1, 2)).T, "co", fillstyle="none", ms=11)
            for row in islice(own, MAX_NUMBERED):
                axes.annotate(str(row), own[row], (6, 6), textcoords="offset points", color="c")
            unseen = f"; {n:,} grey pixels not examined" if (n := np.isnan(plane).sum()) else ""
            axes.set_title(f"{label}: {len(own)} found{unseen}", parse_math=False, size=10)
        return figure

    def _repr_png_(self) -> bytes:
        self.plot().savefig(png := BytesIO(), format="png")
        return png.getvalue()

    def _ranked(self) -> list[Detection]:
        return sorted(self.detections, key=sigmas_of, reverse=True)


def detect(
    cube: CubeLike,
    target: SpectrumLike | Sequence[SpectrumLike] | Mapping[str, Any] | None = None,
    method: str | None = None,
    reject: SpectrumLike | Sequence[SpectrumLike] | None = None,
    wavelengths: ArrayLike | None = None,
    verdicts: Sequence[tuple[float, float, bool]] = (),
    **options: Any,
) -> Result:
    """Find one or more targets in a cube, or anomalies if none is given.

    `cube` is a path, an array (lines, samples, bands) with its `wavelengths`, an xarray or an image
    of Spectral Python. A target is a path, a `Spectrum`, an xarray, a pandas series or one value
    for each band, and so is a confuser to `reject`. A library or a folder is one class of target,
    and so is each value of a dict by label. `verdicts` are an operator's (x, y, is_target), which
    change `details["sigmas"]` and may bring more in. `options` are those of the `spectral` stage,
    such as `false_alarm_rate`.
    """
    cube = open_cube(cube, wavelengths)
    settings = validated(SpectralOptions, {"method": method, **options})
    fitted = CubeDetector(cube, _spectra(target, "target"), settings, _spectra(reject, "reject"))
    (lines, samples, _), labels = cube.data.shape, fitted.labels
    score = np.empty((lines + cube.missing_lines, samples, len(labels)), np.float32)
    score[lines:] = np.nan
    detections: list[Detection] = []
    gaps: list[Gap] = []
    for message in chain(located(fitted.examine(), cube.grid), cube.gaps(cube.name, 0)):
        if isinstance(message, Scores):
            score[message.seq : message.seq + len(message.data)] = message.data
        elif isinstance(message, Detection):
            detections.append(message)
        else:
            gaps.append(message)
    if gaps:
        log.warning("%s: %d pixels were not examined", cube.name, np.isnan(score[..., 0]).sum())
    if dropped := dropped_lines(cube):
        log.warning("%s: lines were dropped in %d places", cube.name, len(dropped))
        gaps += [dropped_gap(cube.name, 0, *each) for each in dropped.items()]
    if (light := fitted.light) and light.caution:
        log.warning("%s: %s", cube.name, light.caution)
    doubted = [*filter(is_doubted, detections)]
    kept = [each for each in detections if settings.review_rate or not is_doubted(each)]
    if len(verdicts):
        ranked = with_verdicts(cube, score, labels, kept, verdicts, fitted.options)
        kept = [*located(ranked, cube.grid)]
    detections = [replace(each, seq=seq) for seq, each in enumerate(kept)]
    planes = score[..., 0] if len(labels) == 1 else score
    return Result(planes, labels, detections, gaps, doubted, light.summary if light else None)


def _spectra(target: Any, name: str) -> list[Spectrum]:
    if target is None:
        return []
    if isinstance(target, Mapping):
        return [
            member(each, label, each.name)
            for label, members in target.items()
            for each in _spectra(members, label)
        ]
    if isinstance(target, str | PathLike):
        return read_targets(*in_classes([Path(target)]))
    if any(hasattr(target, mark) for mark in ("coords", "spectra", "to_frame")):
        spectra = labelled_spectra(target, name)
        return [member(each, name, each.name) for each in spectra] if spectra[1:] else spectra
    listed = isinstance(target, list | tuple) and not (target and isinstance(target[0], Real))
    if listed or (isinstance(target, np.ndarray) and target.ndim == 2):
        return [spectrum for each in target for spectrum in _spectra(each, name)]
    return [as_spectrum(target, name)]
