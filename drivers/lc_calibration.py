"""Measuring a liquid-crystal cell between crossed polarisers, where it passes sin²(δ/2)."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline, make_smoothing_spline
from scipy.signal import find_peaks

from prismd.drivers.cameras.camera import Stream
from prismd.drivers.cameras.metering import Ceiling
from prismd.drivers.cameras.shutter import Shutter
from prismd.drivers.device import sleep_until
from prismd.drivers.optics.meadowlark import Meadowlark
from prismd.drivers.optics.retardance import Retardance
from prismd.drivers.plan import Plan
from prismd.errors import InputError
from prismd.messages import Array, Optics

LEAST_VOLTS = 0.8
BLIND = 0.04
"""Light within this share of an extreme says little about the phase, so it is bridged."""
LEAST_CONTRAST = 5
POINTS_A_SWING = 4
CLIPPED = 0.001
RESIDUAL_WAVES = -0.2, 0.4
"""What a cell can have at its highest voltage. Parallel polarisers make it seem half a wave off."""


class VoltageSweep:
    """One cell of a rig. The other is held neutral, if it has a calibration."""

    def __init__(self, rig: Plan, cell: str, wavelengths_nm: Sequence[float], points: int) -> None:
        fitting = (each for each in rig.optics if isinstance(each, Meadowlark))
        if (cells := next((each for each in fitting if getattr(each, cell)), None)) is None:
            raise InputError(f"the config has no Meadowlark {cell}")
        self._rig, self._cells, self._name = rig, cells, cell
        self._filters = [each for each in rig.optics if "wavelength_nm" in each.controls()]
        if wavelengths_nm and not self._filters:
            raise InputError("with no tunable filter, there is no wavelength to choose")
        self.wavelengths_nm = sorted({*(wavelengths_nm or map(cells.light_nm, rig.steps()))})
        self._volts = np.geomspace(cells.max_volts, LEAST_VOLTS, points)

    def measure(self, advance: Callable[[], object]) -> Retardance:
        cells, wavelengths_nm, curves = self._cells, self.wavelengths_nm, {}
        cell = getattr(cells, self._name)
        other = cells.retarder if cell is cells.rotator else cells.rotator
        neutral = {}
        if other and other.calibration:
            neutral = {nm: {other.channel: other.retardance.volts(nm, 0)} for nm in wavelengths_nm}
        with ExitStack() as stack:
            controller = stack.enter_context(cells.open())
            filters = [stack.enter_context(each.open()) for each in self._filters]
            for each, nm in product(filters, wavelengths_nm):
                each.accept(Optics(wavelength_nm=nm))
                if not each.ready():
                    raise InputError(f"{each.identity} is initialising or warming up; try again")
            stream = stack.enter_context(self._rig.camera.open())
            shutter = Shutter(stream, self._rig.camera.timeout_s)
            stream.start("software")
            for nm in wavelengths_nm:
                for each in filters:
                    each.move(Optics(wavelength_nm=nm))
                light = []
                for value in self._volts:
                    controller.hold(neutral.get(nm, {}) | {cell.channel: value})
                    sleep_until(max(each.settled for each in (controller, *filters)))
                    light.append(_brightness(stream, shutter))
                    advance()
                try:
                    volts, waves = unwrap(self._volts, np.array(light))
                except InputError as error:
                    raise InputError(f"at {nm:g} nm, {error}") from None
                curves[nm] = volts[::-1], nm * waves[::-1]
        return Retardance(f"the {self._name}", curves)


def _brightness(stream: Stream, shutter: Shutter) -> float:
    """Of the middle quarter of one picture."""
    image = shutter.snap().data
    middle = image[tuple(slice(n // 4, n - n // 4) for n in image.shape)]
    if (middle >= (Ceiling(stream).note(middle).saturation or np.inf)).mean() > CLIPPED:
        raise InputError("the picture is saturated; shorten the camera's exposure_us")
    return float(middle.mean()) - stream.sensor.black_level


def unwrap(volts: Array, light: Array) -> tuple[Array, Array]:
    """Volts and waves, from a sweep downwards that starts near no retardance."""
    places = np.arange(len(light))
    fine = np.linspace(0, places[-1], 20 * len(light))
    smooth = CubicSpline(places, light)(fine)
    peaks, troughs = (find_peaks(s * smooth, prominence=BLIND * np.ptp(light))[0] for s in (1, -1))
    if not len(peaks) or light.max() < LEAST_CONTRAST * max(light.min(), 1):
        raise InputError(
            "the light does not swing from dark to bright and back; check that the cell is"
            " connected, that the polarisers are crossed, and the camera's black_level"
        )
    bright, dark = smooth[peaks].mean(), smooth[troughs].mean() if len(troughs) else 0
    share = (light - dark) / (bright - dark)
    # Half a wave lies between one extreme and the next.
    turns = fine[np.sort(np.r_[peaks, troughs])]
    halves = np.searchsorted(turns, places) - (turns[0] < fine[peaks[0]])
    folded = np.arcsin(np.sqrt(share.clip(0, 1))) / np.pi
    waves = halves / 2 + np.where(halves % 2, 0.5 - folded, folded)
    if not RESIDUAL_WAVES[0] < waves[0] < RESIDUAL_WAVES[1]:
        raise InputError(
            f"the cell would have {waves[0]:.2f} waves at {volts[0]:g} V, where it should be nearly"
            " dark; the polarisers seem parallel, so turn the light's by 90°"
        )
    clear = places[abs(share - 0.5) < 0.5 - BLIND]
    rising = np.maximum.accumulate(waves[clear])
    uneven = np.ptp(smooth[peaks]) > BLIND * bright or (np.diff(turns) < POINTS_A_SWING).any()
    if uneven or len(clear) <= POINTS_A_SWING or (rising - waves[clear]).max() > 0.01:
        raise InputError("the sweep is too noisy or too coarse; use steadier light or more points")
    span = places[clear[0] : clear[-1] + 1]
    curve = make_smoothing_spline(clear, rising, lam=(len(light) / 100) ** 3)
    return volts[span], np.maximum.accumulate(curve(span))
