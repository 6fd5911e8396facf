"""The systemd unit, as systemd's own tools judge it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.daemon.rig.harness import command

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("written", [False, True])
def test_the_unit_is_valid_and_hardened(tmp_path, written):
    unit = Path(__file__).parents[3] / "configs/prismd.service"
    if written:
        unit, config = tmp_path / "prismd.service", tmp_path / 'my "100%" $rig.toml'
        config.write_text('record.folder = "my flights"\nsources.cam.driver.kind = "test-camera"')
        unit.write_text(command("unit", config, "--user", "daemon"))
        assert f'ReadWritePaths="-{tmp_path}/my flights"' in unit.read_text()
        assert r'my \x22100%%\x22 $$rig.toml"' in unit.read_text()
    assert "prismd.service" not in analyze("verify", "--recursive-errors=no", unit).stderr
    report = analyze("security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_a_control_character_in_a_path_cannot_begin_another_line(tmp_path):
    config = tmp_path / "a\rUser=root\t.toml"
    config.write_text('record.folder = "b"\nsources.cam.driver.kind = "test-camera"')
    (unit := tmp_path / "prismd.service").write_text(command("unit", config, "--user", "daemon"))
    assert r"a\x0dUser=root\x09.toml" in unit.read_text()
    assert "prismd.service" not in analyze("verify", "--recursive-errors=no", unit).stderr


def test_the_sandbox_leaves_what_numba_serial_ports_and_zmq_need():
    unit = Path(__file__).parents[3] / "configs/prismd.service"
    report = json.loads(analyze("security", "--offline=true", "--json=short", unit).stdout)
    enforced = {each["json_field"]: each["set"] for each in report}
    for needed in "MemoryDenyWriteExecute", "PrivateDevices", "RestrictAddressFamilies_AF_NETLINK":
        assert enforced[needed] is False
