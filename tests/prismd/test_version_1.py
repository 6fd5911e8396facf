"""What commit c962852 stored of a simulated flight of 120 lines still opens whole."""

import hashlib
import shutil
from contextlib import closing
from pathlib import Path

from prismd import wire
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.formats.recording import Recorded, Recording, Role, read_messages
from prismd.messages import Detection, Frame, Gap
from tests.daemon.rig.harness import command

STORED = Path(__file__).with_name("version_1")
LOGGED = next(STORED.glob("*.jsonl")).read_bytes().splitlines()
FRAMES_SHA256 = "ac12b69f598200fa5434393a248dbf604878712f722c72e3430dff973633d20a"
"""As that commit read them."""


def test_its_recording_has_every_frame_and_detection_and_replays():
    path = STORED / "flight.mcap"
    frames = [each.data.tobytes() for each in read_messages(path) if isinstance(each, Frame)]
    assert (len(frames), hashlib.sha256(b"".join(frames)).hexdigest()) == (120, FRAMES_SHA256)
    items = (each for each in Recording(path).items() if isinstance(each, Recorded))
    results = [each.message for each in items if each.role is Role.OUTPUT]
    logged = [wire.decode([b"", line]) for line in LOGGED]
    assert [each for each in results if isinstance(each, Detection | Gap)] == logged
    assert command("info", path).endswith("intact\n")
    assert '"detection"' in command("replay", path, "--speed", "max")


def test_its_log_carries_on(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "log")
    with closing(DetectionLog(folder)) as log:
        assert (log.seq, log.interrupted, log.page(0)) == (35, "", (LOGGED, log.position))
        assert log.name in (STORED / "mark.json").read_text()
