"""Files, calibration, georeferencing and the survey job, on simulated data in the page cache."""

import subprocess
import tempfile
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from pyproj import CRS, Geod
from scipy.spatial.transform import Rotation, Slerp

from benchmarks.machine import least_seconds
from benchmarks.survey_scale import MAP_INFO, TARGET, detect
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, peer_seconds, script_seconds
from prismd.drivers.envi_follow import EnviFollow
from prismd.formats.geotiff import open_raster
from prismd.formats.navigation import read_log
from prismd.messages import Frame, Sensor
from prismd.pipeline.calibration.stage import Calibrate
from prismd.pipeline.geo.camera import CameraModel, CameraOptions
from prismd.pipeline.geo.track import Track
from prismd.render.colours import false_colour
from prismd.sim.flight import SCALE, Flight, SimFlight
from prismd.sim.survey import SimSurvey, write_survey
from prismd.sim.survey_flight import RATE_HZ
from prismd.survey.findings import read_colours
from prismd.survey.main import run_survey
from prismd.survey.rasters import Rasters
from tests.support import job_for, save_cube

SCORES_ONLY = "Spectral Python, scores only"
ACE = """
import sys, numpy as np, spectral
if sys.argv[1].endswith(".tif"):
    import rasterio
    cube = rasterio.open(sys.argv[1]).read(out_dtype="f4").transpose(1, 2, 0) / np.float32(1e4)
else:
    cube = np.asarray(spectral.open_image(sys.argv[1]).load())
score = spectral.ace(cube, np.loadtxt(sys.argv[2], delimiter=",")[:, 1])
spectral.envi.save_image(sys.argv[3], score.astype("f4"), force=True)
"""
CALIBRATE_AND_ACE = """
import sys, pathlib, numpy as np, spectral
folder = pathlib.Path(sys.argv[1])
dark, white = (spectral.open_image(folder / f"{n}Reference.hdr") for n in ("dark", "white"))
table = np.loadtxt(folder / "target.csv", delimiter=",", skiprows=1)
target = np.interp(dark.bands.centers, *table.T)
dark, white = (each.open_memmap().mean(0, dtype="f4") for each in (dark, white))
gain = np.float32(0.95 * 1.5 / 2.5) / np.maximum(white - dark, 1)
for header in folder.glob("raw_*.hdr"):
    cube = (spectral.open_image(header).open_memmap() - dark) * gain
    spectral.ace(cube, target).astype("f4").tofile(folder / f"{header.stem}.score")
"""
GEOLOCATED = """<VRTDataset rasterXSize="{samples}" rasterYSize="{lines}">
<Metadata domain="GEOLOCATION">
<MDI key="X_DATASET">{folder}/positions.raw</MDI><MDI key="X_BAND">1</MDI>
<MDI key="Y_DATASET">{folder}/positions.raw</MDI><MDI key="Y_BAND">2</MDI>
<MDI key="PIXEL_OFFSET">0</MDI><MDI key="LINE_OFFSET">0</MDI><MDI key="PIXEL_STEP">1</MDI>
<MDI key="LINE_STEP">1</MDI><MDI key="GEOREFERENCING_CONVENTION">PIXEL_CENTER</MDI>
<MDI key="SRS">{crs}</MDI></Metadata>{bands}</VRTDataset>"""
BAND = """<VRTRasterBand dataType="Byte" band="{0}"><SimpleSource>
<SourceFilename>{1}</SourceFilename><SourceBand>{0}</SourceBand></SimpleSource></VRTRasterBand>"""
INFO = """
import sys, spectral
image = spectral.open_image(sys.argv[1])
lines = image.open_memmap()[:: -(-image.nrows // 16)]
print(image, image.bands.centers[0], image.bands.centers[-1], lines.min(), lines.max())
"""
SPECTRUM = """
import sys, numpy as np, spectral
image = spectral.open_image(sys.argv[1])
np.savetxt(sys.stdout, np.c_[image.bands.centers, image[50:53, 59:62].mean((0, 1))], delimiter=",")
"""


def write_cube(folder, shape, interleave, dtype, **more):
    """A cube that repeats a stretch of flight, and its target."""
    lines, samples, bands = shape
    flight = Flight(SimFlight(samples=samples, bands=bands, target_every_lines=30, seed=5))
    nm, stretch = flight.sensor.wavelength_nm, flight.cube(min(lines, 90)).astype(dtype)
    np.savetxt(target := folder / "target.csv", np.c_[nm, flight.target], delimiter=",")
    cube = np.resize(stretch, shape).astype(dtype, copy=False)
    if "GeoTIFF" in interleave:
        size = {"height": lines, "width": samples, "count": bands, "dtype": dtype}
        how = {
            "tiled": "tiled" in interleave,
            "compress": "deflate" if "defl" in interleave else "none",
        }
        with open_raster(path := folder / "cube.tif", "w", **size, **how) as file:
            file.write(cube.transpose(2, 0, 1))
            file.scales, file.descriptions = [1 / SCALE] * bands, [f"{each} nm" for each in nm]
        return path, target
    fields = {"wavelength": nm, "reflectance scale factor": SCALE} | more
    form = {"interleave": interleave.lower(), "byteorder": int(dtype[0] == ">")}
    return save_cube(folder / "cube.hdr", cube, fields, **form), target


def small_cubes(folder):
    for title, more in (" on a map", {"map info": f"{{{MAP_INFO}}}"}), ("", {}):
        header, target = write_cube(folder, (86, 123, 135), "BIL", "u2", **more)
        seconds = cli_seconds("detect", header, "--target", TARGET, "--out", folder / "out")
        job = f"`detect` with its report, 86 × 123 × 135{title}"
        figure(job, seconds, "s", via="CLI", at_most=1.5)
    ours = cli_seconds(
        "detect", header, "--target", target, "--method", "ace", "--out", folder / "out"
    )
    peer = script_seconds(ACE, header, target, folder / "score.hdr")
    report(
        "`detect` by ACE with its report, on that cube", ours, peer, via="CLI", against=SCORES_ONLY
    )


def large_cubes(folder):
    for shape, interleave, dtype in (
        ((201, 1601, 224), "BIP", ">f4"),
        ((287, 1003, 251), "BSQ", "f4"),
        ((337, 811, 272), "GeoTIFF", "uint16"),
        ((337, 811, 272), "tiled GeoTIFF", "uint16"),
        ((337, 811, 272), "tiled and deflated GeoTIFF", "uint16"),
        ((439, 641, 270), "BIL", "u2"),
    ):
        path, target = write_cube(folder, shape, interleave, dtype)
        options = "--target", target, "--method", "ace", "--out", folder / "out"
        ours = cli_seconds("detect", path, *options, repeats=1)
        peer = script_seconds(ACE, path, target, folder / "score.hdr", repeats=1)
        kind = f"{interleave}, {'big-endian ' * (dtype[0] == '>')}{np.dtype(dtype).name}"
        job = "`detect` by ACE with its report, {} × {} × {} {}".format(*shape, kind)
        report(job, ours, peer, via="CLI", against=SCORES_ONLY)
    for name, script, more in ("info", INFO, ()), ("spectrum", SPECTRUM, ("--box", "59,50,62,53")):
        times = cli_seconds(name, path, *more), script_seconds(script, path)
        report(f"`{name}` on that cube", *times, via="CLI", against="Spectral Python")


def calibration(folder):
    """The live stage against the usual NumPy lines, which fill in no dead elements."""
    rng = np.random.default_rng(0)
    for layout, shape in ("line", (65, 5)), ("line", (641, 272)), ("image", (2048, 2448)):
        dark, white, raw = (rng.integers(at, at + 9, shape, "u2") for at in (100, 3000, 900))
        files = {
            name: save_cube(folder / f"{name}.hdr", each[None] if layout == "line" else each)
            for name, each in (("dark", dark), ("white", white))
        }
        stage, count = (
            Calibrate(**files, saturation=4095).build(),
            min(500, 3 + 30_000_000 // raw.size),
        )
        frames = [
            Frame(source="", time_ns=0, seq=0, data=raw, sensor=Sensor(layout=layout))
        ] * count
        level, gain = dark.astype("f4"), 1 / (white - dark).astype("f4")

        def ours(stage=stage, frames=frames):
            for frame in frames:
                list(stage.process(frame))

        def peer(frames=frames, level=level, gain=gain):
            for frame in frames:
                np.where(frame.data < 4095, (frame.data - level) * gain, np.nan)

        rates = (count / best_seconds(work) for work in (ours, peer))
        # The tables may stay in a cache, so only the counts and the result have to move.
        limit = 1 / least_seconds(moved=6 * raw.size) if layout == "image" else None
        job = "Calibrate stage, {} × {}".format(*shape)
        report(job, *rates, unit="frames/s", against="NumPy", limit=limit)


def georeferencing(log):
    """Every pixel of 1,500 lines onto flat ground. The peer gives no error radius."""
    times = log.time_s[200] + np.arange(1_500) / RATE_HZ
    right_px, camera = np.arange(641) - 320.0, CameraModel(CameraOptions(ground_m=250))

    def peer():
        turns = Rotation.from_euler("ZYX", log.readings[:, [5, 4, 3]], degrees=True)
        matrices = Slerp(log.time_s, turns)(times).as_matrix()
        north, east, down = (
            matrices[:, :, 1, None] * right_px + matrices[:, :, 2:] * 1500
        ).swapaxes(0, 1)
        lon, lat, altitude = (
            np.interp(times, log.time_s, each)[:, None] + 0 * down for each in log.readings.T[:3]
        )
        metres = np.hypot(north, east) * (altitude - 250) / down
        return Geod(ellps="WGS84").fwd(lon, lat, np.degrees(np.arctan2(east, north)), metres)

    def ours():
        return camera.cast(Track(log), times[:, None], right_px, 1500)

    assert np.abs(ours().lat - peer()[1]).max() < 1e-8
    report(
        "Positions of 1,500 × 641 pixels",
        best_seconds(ours),
        peer_seconds(peer),
        against="SciPy and PROJ",
    )


def orthomosaic(folder):
    """GDAL is given 8-bit colours and each pixel's position, and makes no map of the chance."""
    with redirect_stdout(None):
        survey = run_survey(job_for(folder / "survey.toml"), [folder], folder / "a", strips=True)
    sources = []
    for file, found in survey.files.items():
        cv2.imwrite(picture := file.folder / "colours.bmp", false_colour(read_colours(file.folder)))
        bands = "".join(BAND.format(band, picture) for band in (1, 2, 3))
        size = {
            "samples": found.samples,
            "lines": found.lines,
            "crs": CRS(4326).to_wkt("WKT1_GDAL"),
        }
        sources.append(file.folder / "colours.vrt")
        sources[-1].write_text(GEOLOCATED.format(folder=file.folder, bands=bands, **size))
    cell = str(survey.ground.pixel_m)
    command = ["gdalwarp", "-q", "-overwrite", "-geoloc", "-multi", "-wo", "NUM_THREADS=ALL_CPUS"]
    command += ["-t_srs", survey.ground.crs, "-tr", cell, cell, "-dstalpha", "-of", "COG"]
    command += ["-co", "COMPRESS=DEFLATE", "-co", "LEVEL=1", "-co", "NUM_THREADS=ALL_CPUS"]
    peer = best_seconds(
        lambda: subprocess.run([*command, *sources, folder / "gdal.tif"], check=True), 1
    )
    ours = best_seconds(
        lambda: Rasters(survey.ground).write_orthomosaic(folder / "o.tif", folder / "c.tif")
    )
    report("The orthomosaic of that flight", ours, peer, against="gdalwarp -geoloc", goal=5)


def flight(folder):
    settings = SimSurvey(seed=1, passes=3, lines=2_000, samples=640, bands=272, objects=60)
    write_survey(folder, settings)
    runs = (
        detect(folder, "--config", folder / "survey.toml", "--out", folder / out) for out in "ab"
    )
    seconds, private = min(runs)
    job, flown_s = (
        "Raw counts to report, 6,000 × 640 × 272",
        settings.passes * settings.lines / RATE_HZ,
    )
    figure(f"{job}, flown in {flown_s:.1f} s", seconds, "s", via="CLI", at_most=0.3 * flown_s)
    figure(f"{job}, private memory", private, "MB", via="CLI", at_most=500)
    peer = script_seconds(CALIBRATE_AND_ACE, folder, repeats=1)
    report(job, seconds, peer, via="CLI", against="NumPy and Spectral Python's ACE, scores only")
    orthomosaic(folder)

    def follow():
        link = SimpleNamespace(source="", first_seq=0, wait=lambda _: True)
        sent = EnviFollow(folder=folder, log_angles="radians").messages(link)
        assert sum(1 for _ in islice((each for each in sent if isinstance(each, Frame)), 5_000))

    job = "Following its files, with time stamps and poses"
    figure(job, 5_000 / best_seconds(follow, 2), "lines/s", at_least=RATE_HZ)
    georeferencing(read_log(folder / "imu_gps.txt", "radians"))


if __name__ == "__main__":
    for measure in small_cubes, large_cubes, calibration, flight:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
