"""The methods, and the settings that streaming and whole-cube detection share."""

from collections.abc import Callable
from functools import cache, cached_property
from math import inf
from statistics import NormalDist
from typing import Annotated, Any, Literal, NamedTuple

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from prismd.errors import InputError
from prismd.messages import Sensor
from prismd.settings import ConfigFile, Settings, check_choice, installed

LOWEST_ADAPTED_SIGMAS = 3.8
CLASSICAL = ("cem", "mf", "ace", "sam", "rx")


class SpectralMethod(NamedTuple):
    """What an entry point of the group `prismd.methods` names."""

    fit: Callable[[Any], Any]
    """Fits a `method.Detector` to a `SpectralScene`."""
    needs: Literal["target", "model", "nothing"]
    rejects: bool = False
    """Whether it can be given spectra to reject."""
    joins: float = inf
    """Pixels with this significance join an object that they touch, though they are no hits."""
    rate: float = 1e-6
    """The default `false_alarm_rate`."""
    adapts: float = 0
    """The false-discovery rate with which the default threshold falls where much is found."""


def method_names() -> list[str]:
    return sorted(installed("prismd.methods").names)


@cache
def find_method(name: str) -> SpectralMethod:
    check_choice("method", name, method_names())
    if not isinstance(found := installed("prismd.methods")[name].load(), SpectralMethod):
        raise InputError(f"the method {name!r} must be decorated with `spectral_method`")
    return found


MethodName = Annotated[str, AfterValidator(lambda name: find_method(name.lower()) and name.lower())]


class SpectralOptions(Settings):
    method: MethodName | None = None
    """The detector: by default `match`, or `contrast` with no target, or `spectral-nn` with a
    model."""
    also: tuple[MethodName, ...] = ()
    """More of `cem`, `mf`, `ace`, `sam` and `rx` to score in the same pass as one of them. They
    add planes, not detections."""
    model: ConfigFile | None = None
    """The ONNX file that `prismd train spectral` wrote."""
    false_alarm_rate: float | None = Field(None, ge=1e-15, le=0.1)
    """The chance that a pixel of ordinary ground passes the threshold. By default `match` and
    `contrast` start from 1e-6 and adapt to how much they find; `bdslrsr` and `sr` have 5e-3, `cbad`
    2e-3, `lrasr` 1e-3 and the others 1e-6."""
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
            if find_method(each).needs == "target" and not count:
                raise InputError(f"the method {each} needs a target spectrum")
            if self.also and each not in CLASSICAL:
                raise InputError(f"'also' joins only {', '.join(CLASSICAL)}, not {each}")
        if (find_method(method).needs == "model") != bool(self.model):
            raise InputError(f"the method {method} {'takes no' if self.model else 'needs a'} model")
        if rejects and not find_method(method).rejects:
            able = ", ".join(name for name in method_names() if find_method(name).rejects)
            raise InputError(f"the method {method} can't reject spectra; these can: {able}")
        shared = {name: getattr(self, name) for name in SpectralOptions.model_fields}
        return SpectralOptions.model_construct(**shared).model_copy(update={"method": method})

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
        return -NormalDist().inv_cdf(self.false_alarm_rate or find_method(self.chosen).rate)

    @cached_property
    def adapted_sigmas(self) -> float:
        """The least that makes one among many others."""
        adapts = find_method(self.chosen).adapts and not self.false_alarm_rate
        return LOWEST_ADAPTED_SIGMAS if adapts else self.sigmas

    @cached_property
    def review_sigmas(self) -> float:
        return min(self.sigmas, -NormalDist().inv_cdf(self.review_rate or 1e-15))

    @cached_property
    def least_sigmas(self) -> float:
        """The significance that is worth reporting at all."""
        return min(self.adapted_sigmas, self.review_sigmas)

    @cached_property
    def joining_sigmas(self) -> float:
        """The significance that makes a pixel part of a detection that it touches."""
        return min(self.sigmas, find_method(self.chosen).joins)

    def labels(self, targets: tuple[str, ...]) -> tuple[str, ...]:
        """The name of each score plane."""
        return tuple(
            label if method == self.chosen else f"{label}:{method}"
            for method in self.methods
            for label in (("anomaly",) if find_method(method).needs == "nothing" else targets)
        )
