"""What happens when things break."""

import json
import os
import signal
import socket
import threading
import urllib.request

import psutil
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from prismd.daemon import instance
from prismd.daemon.arming import Arming
from prismd.daemon.control import client as control_client
from prismd.daemon.control import requests
from prismd.daemon.hosting import lease
from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, State
from tests.daemon.rig.harness import camera, command, frames_pass, logged, running, spawned, until


def test_a_failed_killed_or_hung_driver_comes_back_while_the_others_go_on():
    with running({"cam": camera(raise_at=10, patience_s=3), "other": camera(rate_hz=20)}) as daemon:
        frames_pass(daemon, 20)
        for restarts, number in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], 2):
            pid = daemon.status()["sources"]["cam"]["pid"]
            os.kill(pid, number)
            until(lambda n=restarts: daemon.status()["sources"]["cam"]["restarts"] == n)
            frames_pass(daemon, 5)
            assert not psutil.pid_exists(pid)
        assert daemon.status()["sources"]["other"]["restarts"] == 0
        assert not daemon.problems()
    assert [(gap["source"], gap["detail"]) for gap in logged("gap")] == [
        ("cam", "the cable is out"),
        ("cam", "the driver died (Killed)"),
        ("cam", "the driver was terminated"),
        ("cam", "the driver hung for 3 s"),
    ]
    frames = [each.seq for each in daemon.heard.of(Frame) if each.source == "cam"]
    assert frames == list(range(len(frames)))


def test_a_failing_stage_or_a_malformed_message_costs_nothing_else():
    source = camera({"fail_at": 3, "every": 1}, frames=10, garble_at=6)
    with running({"cam": source}) as daemon:
        daemon.ended()
    assert [each.frame for each in daemon.heard.of(Detection)] == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    gaps = [(gap.reason, gap.first, gap.count) for gap in daemon.heard.of(Gap)]
    assert gaps == [("failed", 3, 1), ("missing", 6, 0)]


def test_bad_changes_and_requests_leave_the_stages_as_they_were():
    with running({"cam": camera({"every": 1})}, metrics={"port": 0}) as daemon:
        frames_pass(daemon, 5)
        for pair, cause in [
            ("evry=2", "did you mean 'every'"),
            ("every=often", "valid integer"),
            ("targets=absent.csv", "no file"),
            ("refuse_after=0", "does not fit; nothing has changed"),
        ]:
            with pytest.raises(InputError, match=cause):
                command("ctl", "set", pair)
        with pytest.raises(InputError, match="no laser"):
            command("ctl", "arm", "--for", 5)
        control = daemon.place.folder / instance.CONTROL
        assert control.stat().st_mode & 0o77 == daemon.place.folder.stat().st_mode & 0o77 == 0
        with (
            instance.short_path(control.parent) as short,
            zmq.Context() as context,
            context.socket(zmq.REQ) as client,
        ):
            client.connect(f"ipc://{short / control.name}")
            for junk in b"", b"\xff", b"[" * 99_999, b'{"command":"arm"}', b'{"command":7}':
                client.send(junk)
                assert "unreadable" in client.recv_json()["error"]
        assert not daemon.heard.of(Gap)

        command("ctl", "set", "refuse_after=3")  # fails only after it has taken over
        (gap,) = until(lambda: daemon.heard.of(Gap))
        frames_pass(daemon, 5)
        status = json.loads(command("ctl", "status", "--json"))
        assert status["sources"]["cam"]["stages"][0]["refuse_after"] is None
        assert "test-camera → test-summing" in command("ctl", "status")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            status["metrics"]
        ) as page:
            families = text_string_to_metric_families(page.read().decode())
    lost = next(each for each in families if each.name == "prismd_frames_lost").samples
    assert {each.labels["reason"]: each.value for each in lost}["failed"] == gap.count == 4
    seen = [each.frame for each in daemon.heard.of(Detection)]
    assert sorted([*seen, *range(gap.first, gap.first + 4)]) == list(range(len(seen) + 4))


def test_only_a_fresh_order_arms_and_any_failure_disarms():
    def lease_s():
        return daemon.status()["sources"]["cam"]["states"].get("lease", {}).get("s")

    with running({"cam": camera(laser=True, rate_hz=50)}) as daemon:
        until(lambda: lease_s() == 0)
        (client,) = control_client.find(None, None).values()
        with pytest.raises(InputError, match="too long"):
            client.ask(requests.Arm(60, uptime_s=-100))
        for end in "disarm", "kill":
            command("ctl", "arm", "--for", 60)
            assert until(lease_s) <= 1
            if end == "disarm":
                command("ctl", "disarm")
            else:
                os.kill(daemon.status()["sources"]["cam"]["pid"], signal.SIGKILL)
            until(lambda: lease_s() == 0)
            assert not daemon.status()["laser"]["armed"]
        command("ctl", "arm", "--for", 60)
    assert not daemon.status()["laser"]["armed"]


def test_a_late_answer_serves_no_request_and_a_disarm_is_not_lost():
    arming = Arming()
    arming.arm(60)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        asker = lease.LeaseClient(theirs)
        assert asker.lease() == 0
        asker.disarm("the interlock is open")
        answering = threading.Thread(target=lease.answer, args=(ours, "cam", arming))
        answering.start()  # it grants the first request, long after it was made
        assert asker.lease() == 0
        until(lambda: not arming.status()["armed"])
    answering.join()
    assert arming.status()["reason"] == "cam: the interlock is open"


def test_two_daemons_keep_apart():
    with running({"cam": camera()}) as first, running({"cam": camera()}) as second:
        assert first.place.log != second.place.log
        with pytest.raises(InputError, match="several daemons"):
            command("ctl", "set", "every=2")
        command("ctl", "set", "every=2", "--daemon", second.place.name)
        stages = [each.status()["sources"]["cam"]["stages"][0] for each in (first, second)]
    assert [stage["every"] for stage in stages] == [5, 2]
    with pytest.raises(InputError, match="no daemon"):
        command("ctl", "status")


def test_systemd_hears_ready_and_the_watchdog_only_while_frames_move(tmp_path):
    (tmp_path / "rig.toml").write_text(f"""
        publish.endpoint = "ipc://{tmp_path}/out"
        view.enabled = false
        [sources.cam]
        driver.kind = "test-camera"
        stages = [{{ kind = "test-summing", stall_while = "{tmp_path}/stall" }}]
    """)
    name = f"prismd-test-{os.getpid()}"
    environment = os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "400000"}

    def hear(seconds):
        manager.settimeout(seconds)
        try:
            return manager.recv(4096).split(b"\n")[0]
        except TimeoutError:
            return None

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        with spawned(tmp_path / "rig.toml", env=environment) as daemon:
            assert [hear(30), hear(30)] == [b"READY=1", b"WATCHDOG=1"]
            (tmp_path / "stall").touch()
            until(lambda: hear(1) is None)
            (tmp_path / "stall").unlink()
            assert hear(30) == b"WATCHDOG=1"
            (driver,) = psutil.Process(daemon.pid).children()
            daemon.terminate()
            until(lambda: hear(30) == b"STOPPING=1")
            assert daemon.wait() == 0
    assert not driver.is_running()


def test_a_failing_output_is_a_problem_and_stops_nothing():
    class Broken:
        def write(self, message):
            raise OSError(28, "No space left on device")

    with running({"cam": camera()}, sinks=[Broken()]) as daemon:
        until(lambda: len(daemon.heard.of(Detection)) > 3)
        assert daemon.problems() == ["Broken is losing results: No space left on device"]


def test_a_state_names_a_problem_until_the_next_one_is_without_it():
    with running({"cam": camera()}) as daemon:
        for values, problems in ({"problem": "too hot"}, ["cam: too hot"]), ({"celsius": 20}, []):
            daemon.router.receive("cam", State(source="cam", time_ns=0, name="fan", values=values))
            until(
                lambda values=values: values in daemon.status()["sources"]["cam"]["states"].values()
            )
            assert daemon.problems() == problems
