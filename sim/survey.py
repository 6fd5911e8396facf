"""A simulated survey in raw counts, written as a Headwall sensor would, with its truth."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat
from threadpoolctl import threadpool_limits

from prismd.formats.places import point, write_geojson
from prismd.formats.writing import new_folder
from prismd.messages import Array
from prismd.progress import progress
from prismd.settings import Settings
from prismd.sim import materials
from prismd.sim import survey_flight as flight
from prismd.sim.survey_flight import PIXEL_M, RATE_HZ, Pass, from_field, lon_lat_altitude

START_S = datetime(2026, 5, 12, 9, 30, tzinfo=UTC).timestamp()
STAMP_DELAY_S = 0.012
"""A line is stamped this long after the middle of its exposure."""
EXPOSURE_MS, WHITE_EXPOSURE_MS, WHITE_REFLECTANCE = 2.5, 1.5, 0.95
PITCH_UM, CEILING, NOISE_BANK = 7.4, 4095, 1 << 20
FOCAL_MM = flight.FOCAL_PX * PITCH_UM / 1e3


class SimSurvey(Settings):
    """The field and the flight."""

    seed: int = Field(0, ge=0)
    passes: int = Field(3, ge=1, le=1_000)
    lines: int = Field(700, ge=200, le=1_000_000)
    """In each pass, dropped ones too."""
    samples: int = Field(320, ge=64, le=2_048)
    bands: int = Field(136, ge=16, le=1_024)
    objects: int = Field(12, ge=0, le=100_000)
    sizes_px: tuple[PositiveFloat, ...] = (4.0, 2.0, 9.0)
    """The objects' areas, in turn."""


@dataclass(frozen=True)
class SurveyTruth:
    objects: Array
    """(n, 3): longitude, latitude, and the greatest share of a recorded pixel that it fills."""
    dropped: Array
    """(n, 2): longitudes and latitudes along the middle of each dropped line."""


def write_survey(folder: Path, settings: SimSurvey) -> SurveyTruth:
    """Cubes, references, logs, `target.csv`, `survey.toml` and `truth.geojson`."""
    new_folder(folder)
    field, sensor = _Field(settings), _Sensor(settings)
    passes = [Pass(number, settings.lines, settings.samples) for number in range(settings.passes)]
    best, dropped = np.zeros(settings.objects), []
    centres, across = np.arange(settings.samples) + 0.5, np.linspace(2, settings.samples - 2, 9)
    with threadpool_limits(1), progress("simulating", settings.passes * settings.lines) as bar:
        for flown in passes:
            name, lost = flown.number * settings.lines, field.lost_lines(flown)
            kept, fills = np.setdiff1d(np.arange(settings.lines), lost), field.fills(flown)
            with (folder / f"raw_{name}").open("wb") as file:
                for part in np.array_split(kept, len(kept) // 128):
                    for y, ground in zip(part, flown.ground(part + 0.5, centres), strict=True):
                        here = fills.get(int(y), [])
                        file.write(sensor.counts(field.reflectance(ground, here), EXPOSURE_MS).data)
                        for index, _, fill in here:
                            best[index] = max(best[index], fill)
                    bar.update(len(part))
            sensor.write_header(folder / f"raw_{name}.hdr", len(kept), EXPOSURE_MS)
            stamps = _ticks(flown.start_s + (kept + 0.5) / RATE_HZ + STAMP_DELAY_S)
            rows = np.c_[name + np.arange(len(kept)), stamps]
            _write_table(folder / f"frameIndex_{name}.txt", "Frame#\tTimestamp", "%d\t%d", rows)
            dropped.append(flown.ground(lost + 0.5, across).reshape(-1, 3))
    for reference, level in ("darkReference", 0), ("whiteReference", WHITE_REFLECTANCE):
        panel = np.full((settings.bands, settings.samples), level, np.float32)
        lines = np.array([sensor.counts(panel, WHITE_EXPOSURE_MS) for _ in range(100)])
        lines.tofile(folder / reference)
        sensor.write_header(folder / f"{reference}.hdr", len(lines), WHITE_EXPOSURE_MS)
    _write_log(folder / "imu_gps.txt", passes)
    nm = np.arange(350.0, 1051)
    spectrum = np.c_[nm, materials.green_plastic(nm)]
    _write_table(folder / "target.csv", "wavelength_nm,value", "%g,%g", spectrum)
    (folder / "survey.toml").write_text(CONFIG)
    objects = np.c_[lon_lat_altitude(field.objects)[:, :2], best]
    places = (dict(zip(("lon", "lat", "fill"), row, strict=True)) for row in objects.tolist())
    write_geojson(folder / "truth.geojson", map(point, places))
    return SurveyTruth(objects, lon_lat_altitude(np.concatenate(dropped))[:, :2])


class _Field:
    """Grass, soil and straw, partly under a cloud's shadow, with squares of green plastic."""

    def __init__(self, settings: SimSurvey) -> None:
        self._settings, rng = settings, np.random.default_rng(settings.seed)
        self._spectra = materials.ground(np.linspace(400, 1000, settings.bands)).T.astype("f4")
        self._waves = rng.normal(0, 1, (2, 48)) * np.tile(np.geomspace(0.5, 8, 12), 4)
        self._phases = rng.uniform(0, 7, 48)
        swath_m, length_m = settings.samples * PIXEL_M, settings.lines * PIXEL_M
        width_m = swath_m * (1 - flight.OVERLAP) * (settings.passes - 1)
        self._cloud = from_field(np.array([0.65 * length_m]), np.array([0.3 * width_m]))[0, :2]
        self._cloud_m = (length_m * (width_m + swath_m) * 0.2 / np.pi) ** 0.5
        # One object to a cell of a lattice, so that none touches another.
        size = np.array([length_m - 1.4 - 0.2 * swath_m, width_m + 0.7 * swath_m])
        cells = np.ceil(size * (max(settings.objects, 1) / size.prod()) ** 0.5).astype(int)
        chosen = np.unravel_index(rng.permutation(cells.prod())[: settings.objects], cells)
        within = rng.uniform(0.2, 0.8, (settings.objects, 2))
        places = (np.transpose(chosen) + within) / cells * size
        self.objects = from_field(*(places + np.array([0.7 + 0.1 * swath_m, -0.35 * swath_m])).T)

    def lost_lines(self, flown: Pass) -> Array:
        """One single line, and one stretch."""
        rng = np.random.default_rng([self._settings.seed, flown.number])
        single, first = (rng.uniform([0.15, 0.55], [0.4, 0.8]) * flown.lines).astype(int)
        return np.append(single, first + np.arange(rng.integers(5, 25)))

    def fills(self, flown: Pass) -> dict[int, list[tuple[int, int, float]]]:
        """For each line: which object fills how much of which sample."""
        found: dict[int, list[tuple[int, int, float]]] = {}
        sizes = np.resize(self._settings.sizes_px, len(self.objects))
        for index, (x, y, across, along) in enumerate(flown.sightings(self.objects)):
            side_m = sizes[index] ** 0.5 * PIXEL_M
            for line, height in _overlaps(y, side_m * along, flown.lines):
                for sample, width in _overlaps(x, side_m * across, flown.samples):
                    found.setdefault(line, []).append((index, sample, width * height))
        return found

    def reflectance(self, ground: Array, fills: list[tuple[int, int, float]]) -> Array:
        """(bands, samples) as it appears under the light that falls on it."""
        waves = np.sin((ground[:, :2] @ self._waves + self._phases).astype(np.float32))
        fields = 0.5 + 0.5 * np.tanh(waves.reshape(-1, 4, 12).sum(2).T / 2.5)
        shares = materials.ground_shares(*fields)
        for _, sample, fill in fills:
            shares[:, sample] *= 1 - fill
            shares[-1, sample] += fill
        distance = np.hypot(*(ground[:, :2] - self._cloud).T) / self._cloud_m
        shade = (0.45 + 0.45 * np.tanh(8 * (1 - distance))).astype(np.float32)
        return np.asarray(self._spectra @ np.concatenate([shares * (1 - shade), shares * shade]))


def _overlaps(centre: float, size: float, count: int) -> list[tuple[int, float]]:
    if np.isnan(centre):
        return []
    low, high = centre - size / 2, centre + size / 2
    cells = range(max(int(low), 0), min(int(np.ceil(high)), count))
    return [(cell, min(high, cell + 1) - max(low, cell)) for cell in cells]


class _Sensor:
    """12 bits, with vignetting, uneven elements, a few dead ones, and shot noise."""

    def __init__(self, settings: SimSurvey) -> None:
        self._rng = rng = np.random.default_rng([settings.seed, 1 << 20])
        self._nm, shape = np.linspace(400, 1000, settings.bands), (settings.bands, settings.samples)
        daylight = np.exp(-(((self._nm - 670) / 235) ** 4))
        daylight *= 1 - 0.4 * np.exp(-(((self._nm - 761) / 4) ** 2))  # oxygen
        vignetting = 1 - 0.25 * np.linspace(-1, 1, settings.samples) ** 2
        response = 2_200 * daylight[:, None] * vignetting * rng.normal(1, 0.02, shape)
        response.flat[rng.integers(response.size, size=12)] = 0
        self._per_ms = response.astype(np.float32)
        self._dark = rng.normal(100, 3, shape).astype(np.float32)
        self._noise = rng.standard_normal(NOISE_BANK + response.size, np.float32)

    def counts(self, reflectance: Array, exposure_ms: float) -> Array:
        signal = reflectance * self._per_ms * np.float32(exposure_ms)
        start = self._rng.integers(NOISE_BANK)
        noise = self._noise[start : start + signal.size].reshape(signal.shape)
        signal += self._dark + noise * np.sqrt(16 + 0.4 * signal)
        return np.asarray(signal.round().clip(0, CEILING), "<u2")

    def write_header(self, path: Path, lines: int, exposure_ms: float) -> None:
        bands, samples = self._dark.shape
        path.write_text(
            f"ENVI\ndescription = {{simulated by prismd}}\nsamples = {samples}\nlines = {lines}\n"
            f"bands = {bands}\ndata type = 12\ninterleave = bil\nbyte order = 0\n"
            f"wavelength = {{{', '.join(f'{nm:.3f}' for nm in self._nm)}}}\n"
            f";Array Pixel Pitch (um) = {PITCH_UM}\n"
            f";Lens EFL (mm) = {FOCAL_MM:g}\n"
            f";Exposure (ms) = {exposure_ms}\n"
        )


def _ticks(seconds: Array) -> Array:
    return np.asarray((seconds + 500) * 1e6).round()


def _write_table(path: Path, heading: str, row_format: str, rows: Array) -> None:
    np.savetxt(path, rows, row_format, header=heading, comments="")


def _write_log(path: Path, passes: list[Pass]) -> None:
    """200 readings a second, with angles in radians."""
    rows = ["Roll\tPitch\tYaw\tLat\tLon\tAlt\tTimestamp\tGps_UTC_Date&Time\tStatus\tHeading"]
    for flown in passes:
        seconds = np.arange(-1, flown.lines / RATE_HZ + 1, 0.005)
        position, angles = flown.aircraft(seconds * RATE_HZ)
        seconds += flown.start_s
        table = np.c_[np.radians(angles), lon_lat_altitude(position)[:, [1, 0, 2]], _ticks(seconds)]
        for row, second in zip(table, seconds, strict=True):
            utc = datetime.fromtimestamp(START_S + second, UTC)
            numbers = "%.7f\t%.7f\t%.7f\t%.9f\t%.9f\t%.3f\t%d" % tuple(row)  # noqa: UP031
            rows.append(f"{numbers}\t{utc:%Y/%m/%d %H:%M:%S.%f}\t1\t0")
    path.write_text("\n".join(rows) + "\n")


CONFIG = f"""\
# A simulated survey. `prismd detect` uses the stages; `prismd run` follows the files as if live.

[sources.vnir.driver]
kind = "envi-follow"
folder = "."
log_angles = "radians"

[[sources.vnir.stages]]
kind = "calibrate"
dark = "darkReference.hdr"
white = "whiteReference.hdr"
white_reflectance = {WHITE_REFLECTANCE}
saturation = {CEILING}

[[sources.vnir.stages]]
kind = "spectral"
targets = ["target.csv"]

[[sources.vnir.stages]]
kind = "georeference"
log_angles = "radians"
focal_length_mm = {FOCAL_MM:g}
pixel_pitch_um = {PITCH_UM}
ground_m = {flight.ORIGIN[2]}
boresight_deg = {list(flight.BORESIGHT_DEG)}
lever_arm_m = {list(flight.LEVER_ARM_M)}
time_offset_s = {-STAMP_DELAY_S}
position_error_m = 0.03
attitude_error_deg = 0.05
heading_error_deg = 0.2
height_error_m = 0.1
time_error_s = 0.002
"""
