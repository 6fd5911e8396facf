"""Stokes images, registration and materials beside polanalyser, OpenCV and plain numpy.

python -m benchmarks.bench_polarimetry [stokes] [registration] [materials] [interfaces]
"""

import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import polanalyser

import prismd
from benchmarks.machine import least_seconds
from benchmarks.rig import ROOT, bench
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, peer_seconds, script_seconds
from prismd.formats.camera_calibration import CameraCalibration
from prismd.pipeline.materials.find import MaterialOptions
from prismd.pipeline.materials.spdb_ecem import SpdbEcem, SpdbOptions
from prismd.pipeline.materials.stage import MaterialsStage
from prismd.pipeline.polarimetry.analysers import SONY_DEG, analyser_matrix
from prismd.pipeline.polarimetry.stage import StokesSettings
from prismd.pipeline.registration.stage import Register
from prismd.pipeline.stage import Chain
from prismd.sim.grassland import Grassland
from prismd.sim.scene import Shot
from tests.pipeline.materials import reference
from tests.support import save_cube

BANDS_NM = [480, 530, 540, 620]
STOKES_SCRIPT = """
import sys, cv2, numpy as np, polanalyser as pa, tifffile
i = pa.demosaicing(cv2.imread(sys.argv[1], -1), pa.COLOR_PolarMono)
s = pa.calcStokes(i, np.deg2rad([0, 45, 90, 135]))
(s0, s1, s2), dolp, aolp = np.moveaxis(s, 2, 0), pa.cvtStokesToDoLP(s), pa.cvtStokesToAoLP(s)
for n, plane in enumerate([s0, s1, s2, dolp, aolp, s1 / s0, s2 / s0]):
    tifffile.imwrite(f"{sys.argv[2]}/{n}.tif", plane.astype("f4"))
angles = pa.applyColorToAoLP(aolp), pa.applyColorToAoLP(aolp, value=dolp)
for n, picture in enumerate([cv2.convertScaleAbs(s0 / 2), pa.applyColorToDoP(dolp), *angles]):
    cv2.imwrite(f"{sys.argv[2]}/{n}.png", picture)
"""
REGISTER_SCRIPT = """
import sys, cv2
print(cv2.phaseCorrelate(*(cv2.imread(path, -1).astype("f4") for path in sys.argv[1:])))
"""
BANDS_SCRIPT = """
import sys, numpy as np, spectral
from scipy.spatial.distance import pdist, squareform
cube = np.asarray(spectral.open_image(sys.argv[1]).load())
bands = np.ascontiguousarray(cube.reshape(-1, cube.shape[2]).T)
pairs = pdist(bands)
c = abs(np.loadtxt(sys.argv[2], delimiter=",", skiprows=1)[:, 1] - bands.mean(1))
d, c = squareform(pairs), 1 + (c - c.min()) / np.ptp(c)
density = (d < np.percentile(pairs, 10) * c[:, None] / c.mean()).sum(1) - 1
isolation = np.where(density > density[:, None], d, d.max(1, keepdims=True)).min(1)
print(np.argsort(-density * isolation)[:4])
"""


@cache
def meadow():
    return Grassland(seed=7, size=2048).build()


@cache
def analyser_images(bits):
    """2448 × 2048, at 0, 45, 90 and 135 degrees. Glints are clipped."""
    view = Grassland(seed=7, shake_px=0).build()
    shots = (
        Shot(bits=bits, wavelength_nm=700, analyser_deg=a, exposure_us=4e4)
        for a in reference.ANGLES
    )
    images = [np.tile(view.render(shot), (4, 5))[:, :2448] for shot in shots]
    return [image.astype("u1" if bits == 8 else "u2") for image in images]


def mosaic_of(rows=2048, columns=2448, bits=8):
    mosaic = np.empty_like(analyser_images(bits)[0])
    for image, (y, x) in zip(analyser_images(bits), [(1, 1), (0, 1), (0, 0), (1, 0)], strict=True):
        mosaic[y::2, x::2] = image[y::2, x::2]
    return mosaic[:rows, :columns].copy()


def stokes():
    """S0, DoLP and AoLP."""

    def peer(images, angles=reference.ANGLES):
        found = polanalyser.calcStokes(images, np.deg2rad(angles))
        return polanalyser.cvtStokesToDoLP(found), polanalyser.cvtStokesToAoLP(found)

    def row(job, given, theirs, goal=2, **options):
        result = prismd.stokes(given, **options)
        time.sleep(0.3)  # the peer's BLAS threads spin for a while
        ours = best_seconds(lambda: prismd.stokes(given, **options), 50)
        limit = least_seconds(moved=np.asarray(given).nbytes + 3 * result.s0.nbytes)
        report(job, ours, theirs, goal, against="polanalyser", limit=limit)

    def demosaicing(mosaic, code=polanalyser.COLOR_PolarMono, repeats=3):
        return peer_seconds(lambda: peer(polanalyser.demosaicing(mosaic, code)), repeats)

    mosaic, images = mosaic_of(), analyser_images(8)
    out, theirs = prismd.stokes(mosaic, planes=("s0", "dolp", "aolp")), demosaicing(mosaic)
    row("Stokes, 5 MP mosaic", mosaic, theirs, 30)
    with TemporaryDirectory() as folder:
        matrix = np.tile(analyser_matrix(np.ravel(SONY_DEG)).T.reshape(3, 2, 2), (1, 1024, 1224))
        matrix += np.random.default_rng(7).normal(0, 0.01, matrix.shape)
        dark, path = np.ones(mosaic.shape, "f4"), Path(folder, "camera.npz")
        CameraCalibration(dark, matrix.astype("f4"), SONY_DEG, "", "uint8", 0.0).write(path)
        row("The same, with a per-pixel calibration", mosaic, theirs, 15, calibration=path)
    row("The same, bilinear, reused buffers", mosaic, theirs, 60, method="bilinear", out=out)
    theirs = peer_seconds(lambda: peer(images))
    row("Stokes, four 5 MP images", images, theirs)
    row("The same, reused buffers", images, theirs, 60, out=out)
    theirs = demosaicing(mosaic, polanalyser.COLOR_PolarRGB, 1)
    row("Stokes, 5 MP colour mosaic", mosaic, theirs, bayer="RGGB")
    for rows, columns, bits in (1022, 1226, 12), (46, 70, 8):
        mosaic = mosaic_of(rows, columns, bits)
        theirs = demosaicing(mosaic, repeats=20)
        row(f"Stokes, {columns}×{rows} mosaic of {bits} bits", mosaic, theirs)
    angles = list(range(0, 180, 20))
    images = list(np.random.default_rng(7).random((9, 479, 641), np.float32))
    theirs = peer_seconds(lambda: peer(images, angles), 10)
    row("Stokes, nine 641×479 float32 images", images, theirs, angles_deg=angles)


def band_pair(rows, columns, dtype):
    """Green and red, of which the second has moved by (−9, −5)."""
    pair = meadow().stokes(550)[:rows, :columns], meadow().stokes(670)[5:, 9:][:rows, :columns]
    return [(500 * image).clip(0, 255).astype(dtype) for image in pair]


def registration():
    for rows, columns, dtype, goal in (
        (1024, 1280, "float32", 10),
        (479, 641, "uint8", 2),
        (128, 128, "uint16", 2),
    ):
        pair = band_pair(rows, columns, dtype)
        shift, floats = prismd.register(*pair), [image.astype("f4") for image in pair]
        assert np.allclose((shift.dx, shift.dy), (-9, -5), atol=0.2), shift
        ours = best_seconds(lambda pair=pair: prismd.register(*pair), 50)
        theirs = best_seconds(lambda floats=floats: cv2.phaseCorrelate(*floats), 20)
        job = f"Registration, {columns}×{rows} {dtype}"
        report(job, ours, theirs, goal, against="cv2.phaseCorrelate")


def materials():
    frames, prior = list(reference.cycle(meadow(), BANDS_NM)), reference.laboratory_prior("paint")
    planes = np.nan_to_num(np.delete(reference.images_of(meadow(), BANDS_NM), 4, 0), nan=0.1)
    target, options = prior.vector(BANDS_NM, 700), SpdbOptions()
    for rows, columns, goal in (2048, 2048, 10), (257, 301, 2):
        images = planes[:, :rows, :columns].copy()
        ours = best_seconds(lambda images=images: SpdbEcem(list(images), options).score(target))
        theirs = peer_seconds(lambda images=images: reference.spdb_ecem(images, target, options), 1)
        report(f"SPDB-ECEM, {columns}×{rows}", ours, theirs, goal, against="float32 numpy")
    for method in "closeness", "spdb-ecem":
        stages = [Register().build(), StokesSettings(planes=("p1", "p2", "dolp")).build()]
        chain = Chain([*stages, MaterialsStage([prior], MaterialOptions(method=method))])
        seconds = best_seconds(lambda c=chain: [[*c.process(frame)] for frame in frames], 3)
        # The liquid crystals take 0.2 s to settle before each frame.
        figure(f"Eight 2048×2048 frames to detections, {method}", seconds, "s", at_most=1.6)


def interfaces():
    with bench() as rig:
        with rig.daemon('kind = "looped", images = true, rate_hz = 300', '{ kind = "stokes" }'):
            rig.source(20)
            time.sleep(3)
            rate = rig.source()["frames_per_s"]
        figure("Stokes, 5 MP mosaics, 300 offered", rate, "frames/s", via="daemon", at_least=75)

        first, second = rig.folder / "first.png", rig.folder / "second.png"
        for rows, columns in (2048, 2448), (510, 614):
            cv2.imwrite(str(first), mosaic_of(rows, columns))
            ours = cli_seconds("stokes", first, "--out", rig.folder)
            theirs = script_seconds(STOKES_SCRIPT, first, rig.folder)
            job = f"A {columns}×{rows} mosaic to TIFFs and pictures"
            report(job, ours, theirs, via="CLI", against="polanalyser")

        for path, image in zip((first, second), band_pair(1024, 1280, "uint16"), strict=True):
            cv2.imwrite(str(path), image)
        ours, theirs = (
            cli_seconds("register", first, second),
            script_seconds(REGISTER_SCRIPT, first, second),
        )
        report("Registration, 1280×1024", ours, theirs, via="CLI", against="cv2.phaseCorrelate")

        nm, target = [*reference.SWEEP_NM, 700], ROOT / "configs/targets/sim-paint.csv"
        sweep = np.array([*map(meadow().stokes, nm)]).transpose(1, 2, 0)
        cube = save_cube(rig.folder / "sweep.hdr", sweep, {"wavelength": nm}, interleave="bsq")
        ours, theirs = (
            cli_seconds("bands", cube, "--target", target),
            script_seconds(BANDS_SCRIPT, cube, target),
        )
        report("Four bands from a 2048×2048×26 sweep", ours, theirs, via="CLI", against="scipy")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stokes, registration, materials, interfaces)}
    for name in sys.argv[1:] or parts:
        parts[name]()
