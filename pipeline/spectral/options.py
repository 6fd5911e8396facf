"""The methods, and the settings that streaming and whole-cube detection share."""

from functools import cached_property
from math import inf
from statistics import NormalDist
from typing import Annotated, Any, Literal, NamedTuple

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from prismd.errors import InputError
from prismd.messages import Sensor
from prismd.settings import ConfigFile, Settings, suggest


class Entry(NamedTuple):
    home: str
    """What fits a `Detector` to a `Scene`."""
    needs: Literal["target", "model", "nothing"]
    rejects: bool = False
    """Whether it can be given spectra to reject."""
    joins: float = inf
    """Pixels with this significance join an object that they touch, though they are no hits."""
    rate: float = 1e-6
    """The default `false_alarm_rate`."""


_TEXTBOOK = "prismd.pipeline.spectral.methods.textbook:ClassicalDetector"
_PUBLISHED = "prismd.pipeline.spectral.methods.detectors"
_FILTER, _ANOMALY = f"{_PUBLISHED}:for_targets", f"{_PUBLISHED}:for_anomalies"
METHODS = {
    "match": Entry("prismd.pipeline.spectral.methods.match:match", "target", rejects=True),
    "contrast": Entry(
        "prismd.pipeline.spectral.methods.contrast:contrast", "nothing", rejects=True
    ),
    "cem": Entry(_TEXTBOOK, "target"),
    "mf": Entry(_TEXTBOOK, "target"),
    "ace": Entry(_TEXTBOOK, "target"),
    "sam": Entry(_TEXTBOOK, "target"),
    "rx": Entry(_TEXTBOOK, "nothing"),
    "osp": Entry(_FILTER, "target", rejects=True),
    "hcem": Entry(_FILTER, "target"),
    "ecem": Entry(_FILTER, "target"),
    "bdslrsr": Entry(_ANOMALY, "nothing", joins=2.33, rate=5e-3),
    "cbad": Entry(_ANOMALY, "nothing", joins=2.33, rate=2e-3),
    "sr": Entry(_ANOMALY, "nothing", joins=2.33, rate=5e-3),
    "lrasr": Entry(_ANOMALY, "nothing", joins=2.33, rate=1e-3),
    "spectral-nn": Entry(f"{_PUBLISHED}:spectral_nn", "model"),
}
CLASSICAL = [name for name, entry in METHODS.items() if entry.home == _TEXTBOOK]


def _known(method: str) -> str:
    if method.lower() not in METHODS:
        raise ValueError(f"unknown method {method!r}; {suggest(method, [*METHODS])}")
    return method.lower()


Method = Annotated[str, AfterValidator(_known)]


class SpectralOptions(Settings):
    method: Method | None = None
    """The detector: by default `match`, or `contrast` with no target, or `spectral-nn` with a
    model."""
    also: tuple[Method, ...] = ()
    """More of `cem`, `mf`, `ace`, `sam` and `rx` to score in the same pass as one of them. They
    add planes, not detections."""
    model: ConfigFile | None = None
    """The ONNX file that `prismd train spectral` wrote."""
    false_alarm_rate: float | None = Field(None, ge=1e-15, le=0.1)
    """The chance that a pixel of ordinary ground passes the threshold. By default 1e-6, but 5e-3
    for `bdslrsr` and `sr`, 2e-3 for `cbad` and 1e-3 for `lrasr`."""
    review_rate: float | None = Field(None, ge=1e-15, le=0.1)
    """The same for a second, lower threshold. Objects that pass only this one are reported too,
    with `tier = "review"` in their details."""
    min_fill: float = Field(0.05, ge=0, le=1)
    """The least share of a pixel that a target must seem to fill."""
    saturation: float | None = Field(None, gt=0)
    """The stored value at which the sensor clips, where its files don't say."""

    def for_targets(self, count: int, rejects: int = 0) -> "SpectralOptions":
        """These options with the method filled in, checked against what it is given."""
        method = self.method or ("spectral-nn" if self.model else "match" if count else "contrast")
        for each in method, *self.also:
            if METHODS[each].needs == "target" and not count:
                raise InputError(f"the method {each} needs a target spectrum")
            if self.also and each not in CLASSICAL:
                raise InputError(f"'also' joins only {', '.join(CLASSICAL)}, not {each}")
        if (METHODS[method].needs == "model") != bool(self.model):
            raise InputError(f"the method {method} {'takes no' if self.model else 'needs a'} model")
        if rejects and not METHODS[method].rejects:
            able = ", ".join(name for name, entry in METHODS.items() if entry.rejects)
            raise InputError(f"the method {method} can't reject spectra; these can: {able}")
        shared: dict[str, Any] = {
            name: getattr(self, name) for name in SpectralOptions.model_fields
        }
        shared["method"] = method
        return SpectralOptions.model_construct(**shared)

    def applied_to(self, sensor: Sensor) -> Sensor:
        return replace(sensor, saturation=self.saturation or sensor.saturation)

    @cached_property
    def chosen(self) -> str:
        return self.method or ""

    @cached_property
    def methods(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.chosen, *self.also)))

    @cached_property
    def sigmas(self) -> float:
        """The significance that makes a detection."""
        return -NormalDist().inv_cdf(self.false_alarm_rate or METHODS[self.chosen].rate)

    @cached_property
    def least_sigmas(self) -> float:
        """The significance that is worth reporting at all."""
        return min(self.sigmas, -NormalDist().inv_cdf(self.review_rate or 1e-15))

    @cached_property
    def joining_sigmas(self) -> float:
        """The significance that makes a pixel part of a detection that it touches."""
        return min(self.sigmas, METHODS[self.chosen].joins)

    def labels(self, targets: tuple[str, ...]) -> tuple[str, ...]:
        """The name of each score plane."""
        return tuple(
            label if method == self.chosen else f"{label}:{method}"
            for method in self.methods
            for label in (("anomaly",) if METHODS[method].needs == "nothing" else targets)
        )
