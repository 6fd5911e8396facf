"""Each walk-through works from top to bottom, as written but for its ports."""

import json
import re
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
import tifffile

from tests.support import PRISMD, commands, free_port, prismd

PAGES = Path(__file__).parents[1] / "docs/walkthroughs"


class Reader:
    """Follows a page. A command that stays runs beside those that talk to it, and then stops."""

    def __init__(self):
        self.address, self.names, self.printed = f"127.0.0.1:{free_port()}", {}, {}
        self.running, self.config = ExitStack(), None

    def follow(self, page):
        with self.running:
            for before, kind, block in re.findall(r"(?ms)(.*?)^```(\w+)\n(.*?)^```", page):
                block = block.replace("127.0.0.1:7450", self.address)
                if kind == "python":
                    exec(block, self.names)
                elif kind == "toml":
                    self.save(Path(re.search(r"this (?:as|to) `(.*?)`", before)[1]), block)
                elif kind == "sh":
                    for arguments in commands(block):
                        self.type(*arguments)
        return self

    def save(self, config, addition):
        text = (config.read_text() if config.exists() else "") + addition
        if "[view]" not in text:
            text = re.sub(r"(?m)^\[publish]\n.*\n", "", text)
            text += f'[publish]\nendpoint = "tcp://{self.address}"\n[view]\nport = {free_port()}\n'
        config.write_text(text)

    def type(self, verb, *rest):
        if verb not in ("ctl", "listen"):
            self.running.close()
        if verb == "review":
            self.printed[verb] = self.start(verb, *rest, "--port", str(free_port())).readline()
            urlopen(re.search(r"http://[\d.:]+", self.printed[verb])[0]).close()
        elif verb == "run" and "--duration" not in rest:
            self.start(verb, *rest)
            while subprocess.run([*PRISMD, "ctl", "status"], capture_output=True).returncode:
                time.sleep(0.2)
        else:
            endpoint = [f"tcp://{self.address}"] * (verb == "listen")
            self.printed[verb] = prismd(verb, *endpoint, *rest).stdout
        if verb == "init":
            self.save(Path("rig.toml"), "")

    def start(self, *arguments):
        process = subprocess.Popen([*PRISMD, *arguments], stdout=subprocess.PIPE, text=True)
        self.running.enter_context(process)
        self.running.callback(process.send_signal, signal.SIGINT)
        return process.stdout


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: Reader().follow((PAGES / f"{name}.md").read_text())


def test_the_survey_lists_every_object_and_finds_it_again(follow):
    follow("survey")
    for name in re.findall(r"`(\w+\.\w+)`", (PAGES / "survey.md").read_text()):
        assert Path("results", name).exists()
    assert Path("results/candidates.csv").read_text().count(",detection,") == 12
    assert Path("later/changes.csv").read_text().count("unchanged") == 12


def test_the_rig_s_replay_repeats_what_was_heard(follow):
    printed = follow("rig").printed
    again = [*map(json.loads, Path("again/detections.jsonl").read_text().splitlines())]
    heard = [*map(json.loads, printed["listen"].splitlines())]
    assert len(heard) == 3
    assert {d["label"] for d in heard} == {d["label"] for d in again} == {"sim-green-plastic"}
    assert "flights" in printed["unit"]


def test_calibration_corrects_the_picture(follow):
    follow("polarimetry")
    before, after = (tifffile.imread(f"{name}/dolp.tif") for name in ("before", "after"))
    assert (np.nanmean(before), np.nanstd(before)) == pytest.approx((0.587, 0.011), abs=1e-3)
    assert (np.nanmean(after), np.nanstd(after)) == pytest.approx((0.600, 0.003), abs=1e-3)


def test_the_program_hears_the_rig(follow):
    names = follow("program").names
    assert (names["found"].label, names["frame"].data.shape) == ("sim-green-plastic", (640, 272))
