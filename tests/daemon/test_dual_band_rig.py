import json
import subprocess
from itertools import groupby

from prismd.formats.images import read_image
from prismd.formats.recording import Recorded, Recording
from prismd.messages import Detection
from prismd.training.dual_band.labelled import block_and_range
from tests.drivers.rigs import CONFIGS, until
from tests.drivers.test_in_daemon import config, keep_armed, status
from tests.support import PRISMD, prismd

RANGEFINDER = """
    [sources.lrf.driver]
    kind = "rangefinder"
    port = "sim://benewake"
"""


def says(text):
    return text in json.dumps(keep_armed())


def tracks_of(recording):
    seen = (x.message for x in Recording(recording).items() if isinstance(x, Recorded))
    return [(x.track, x.details["range_m"]) for x in seen if isinstance(x, Detection)]


def test_the_simulated_rig_detects_once_armed_and_its_recording_can_be_labelled(tmp_path):
    """The range comes from a source of its own, which reads 100 m."""
    text = (CONFIGS / "sim-dual-band.toml").read_text().partition("[sources.street.driver]")
    text = "".join(text[1:]).replace('"models/', f'"{CONFIGS}/models/')
    text = text.replace('"street" }', '"street", size_px = 256, ranges_m = [100] }')
    text = text.replace("rangefinder =", "#") + "max_range_age_s = 600" + RANGEFINDER
    recording, heard = tmp_path / "a.mcap", tmp_path / "heard"
    listen = [*PRISMD, "listen", f"ipc://{tmp_path}/detections", "--count", "40"]
    with subprocess.Popen(
        [*PRISMD, "run", config(tmp_path, text), "--record", recording]
    ) as daemon:
        try:
            until(lambda: '"firing": false' in json.dumps(status()))
            assert not status()["sources"]["street"]["frames_in"]
            until(lambda: says('"bin_m": 100'))
            with heard.open("w") as out, subprocess.Popen(listen, stdout=out) as listener:
                until(lambda: keep_armed() and listener.poll() is not None)
            prismd("ctl", "set", "range_m=5000")
            until(lambda: says("spots are unclassified: the range is outside"))
            assert "unclassified" in "".join(status()["problems"])
            prismd("ctl", "set", "range_m=none", "spot_threshold=15")
            until(lambda: says('"bin_m": 100'))
        finally:
            daemon.terminate()
    details = [json.loads(line)["details"] for line in heard.read_text().splitlines()]
    assert {each["bin_m"] for each in details} == {100}
    assert {each["cat_eye"] for each in details} == {True, False}

    prismd("replay", recording, "--speed", "max", "--record", tmp_path / "again.mcap")
    live, again = map(tracks_of, (recording, tmp_path / "again.mcap"))
    assert live == again
    before, during, after = ({x[0] for x in run} for _, run in groupby(live, lambda x: x[1]))
    assert len(before & during) >= 7
    assert min(after) > max(before | during)

    export = "pairs", "export", recording, "--out", tmp_path / "pairs", "--every", 1
    prismd(*export)
    images = sorted((tmp_path / "pairs/images/train").iterdir())
    blocks, ranges = zip(*map(block_and_range, images), strict=True)
    assert (len(set(blocks)), set(ranges)) == (1, {100, 5_000})
    assert read_image(images[0])[0].shape == (3, 256, 256)
    assert "a block stays whole" in prismd(*export, "--split", "val", status=2).stderr
