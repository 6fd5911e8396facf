"""Files and processes for tests."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from spectral.io import envi

from prismd.cli.shipped import FOLDER, copy_config
from prismd.cli.stages import choose_source, file_stages
from prismd.sim.flight import SCALE
from prismd.survey.job import Job

PRISMD = [sys.executable, "-m", "prismd"]


def prismd(*arguments, status=0, **options):
    """Run the command line to its end. It must never show a traceback."""
    command = [*PRISMD, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def save_cube(header, cube, metadata=(), **options):
    """Write an ENVI cube with Spectral Python, whose data file ends in `.img`."""
    envi.save_image(str(header), cube, metadata=dict(metadata), force=True, **options)
    return header


def save_flight(folder, flight, lines):
    """Write a simulated flight and its target. Returns their paths."""
    nm = flight.sensor.wavelength_nm
    metadata = {"wavelength": nm, "reflectance scale factor": SCALE}
    header = save_cube(folder / "flight.hdr", flight.cube(lines), metadata, interleave="bil")
    target = folder / "plastic.csv"
    np.savetxt(target, np.c_[nm, flight.target], delimiter=",")
    return header, target


def every_simulated_source(folder):
    """The sources of all the simulated rigs as one config's text, with their files in `folder`."""
    configs = sorted(FOLDER.glob("sim-*.toml"))
    texts = [copy_config(each, folder / each.name)[0].read_text() for each in configs]
    return "\n".join(text[text.index("[sources.") :] for text in texts)


def job_for(config=None, review=None, **changes):
    """The survey job of `prismd detect`, with options by the kind of their stage."""
    return Job(file_stages(config, choose_source(config)[1], **changes), review)


def blocks(page, language):
    """The code blocks of a page of the manual."""
    text = (Path(__file__).parents[1] / page).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands(text):
    """The arguments of each `prismd` command in some shell text."""
    for line in re.findall(r"(?m)(?:^|&& |Example: )prismd (.*)", text.replace("\\\n", " ")):
        yield shlex.split(re.split(r" (?:[|>&]|2>)", line)[0], comments=True)
