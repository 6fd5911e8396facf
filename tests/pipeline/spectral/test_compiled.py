"""Once the stage is built, no line waits for the compiler."""

import gc
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

from prismd.formats.spectrum import Spectrum
from prismd.messages import Frame
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.options import find_method, method_names
from prismd.pipeline.spectral.stage import Spectral
from prismd.training.spectral_nn.trainer import train_spectral
from tests.pipeline.spectral.scenes import scene

ROOT = Path(__file__).parents[3]


def kernels():
    return [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]


def signatures():
    return {(each.__name__, signature) for each in kernels() for signature in each.overloads}


def fly(stage, cube):
    """Past refits, a gap and new ground, in each type and interleave in turn."""
    kinds = [(dtype, order) for dtype in ("u2", "f4", ">i4", "f8") for order in "CF"]
    for seq, line in enumerate(cube.data):
        dtype, order = kinds[seq % len(kinds)]
        data = np.array(line[:, ::-1] if seq > 90 else line, dtype, order=order)
        data.flags.writeable = bool(seq % 3)
        number = seq + (seq > 70)
        stage.process(Frame(source="", time_ns=0, seq=number, data=data, sensor=cube.sensor))
    stage.finish()


def late_signatures(folder):
    flight, cube, _ = scene(140, samples=40, bands=18)
    files = folder / "target.csv", folder / "reject.csv"
    for path, value in zip(files, (flight.target, flight.target[::-1]), strict=True):
        np.savetxt(path, np.c_[cube.sensor.wavelength_nm, value], delimiter=",")
    train_spectral(cube, folder / "m.onnx", spectrum=Spectrum("", flight.target), epochs=1)
    rng = np.random.default_rng(0)
    noise = replace(cube, data=rng.normal(cube.data.mean(), 50, cube.data.shape))
    for method in method_names():
        entry = find_method(method)
        needs = {"target": {"targets": files[:1]}, "model": {"model": folder / "m.onnx"}}
        settings = Spectral(method=method, **needs.get(entry.needs, {}))
        for each in kernels():
            each._reset_overloads()
        stage, before = settings.build(), signatures()
        assert before
        fly(stage, cube)
        if entry.rejects:
            fly(settings.model_copy(update={"reject": files[1:]}).build(), noise)
        yield from ((method, *each) for each in signatures() - before)


def test_no_kernel_is_compiled_after_the_stage_is_built(tmp_path):
    command = [sys.executable, "-m", "tests.pipeline.spectral.test_compiled", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


if __name__ == "__main__":
    with single_threaded_blas():
        for late in late_signatures(Path(sys.argv[1])):
            print(*late)
