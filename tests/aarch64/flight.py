"""A short simulated flight through the real daemon. `make aarch64` runs it."""

import json
import platform

from prismd.cli.shipped import FOLDER
from prismd.formats.recording import Recorded, Recording
from prismd.messages import Detection, Frame
from prismd.sim.flight import Flight, SimFlight
from tests.support import prismd

FLIGHT = {"seed": 1, "samples": 160, "bands": 68, "rate_hz": 20, "lines": 600}


def test_every_planted_target_is_found_and_placed(tmp_path):
    assert platform.machine() == "aarch64"
    driver = "\n".join(f"{key} = {value}" for key, value in FLIGHT.items())
    (tmp_path / "rig.toml").write_text(f"""
        publish.endpoint = "ipc://{tmp_path}/detections"
        metrics.enabled = false
        view.enabled = false
        [sources.vnir.driver]
        kind = "sim-flight"
        {driver}
        [[sources.vnir.stages]]
        kind = "spectral"
        targets = [{json.dumps(str(FOLDER / "targets/sim-green-plastic.csv"))}]
        [[sources.vnir.stages]]
        kind = "georeference"
        fov_deg = 21
        ground_m = 0
    """)
    prismd("run", tmp_path / "rig.toml", "--record", tmp_path / "flight.mcap")
    items = Recording(tmp_path / "flight.mcap").items()
    messages = [each.message for each in items if isinstance(each, Recorded)]
    assert sum(isinstance(each, Frame) for each in messages) == FLIGHT["lines"]
    found = [each for each in messages if isinstance(each, Detection) and each.lon is not None]
    planted = Flight(SimFlight(**FLIGHT)).truth(FLIGHT["lines"])
    assert len(planted) == 4
    for target in planted:
        assert any(abs(x.x - target.x - 1) < 2 and abs(x.y - target.y - 1) < 2 for x in found)
