"""Who may see the live view, and what it costs those who don't."""

import json
import os
import signal
import socket
import subprocess
from functools import partial
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest

from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, Sensor
from prismd.settings import validated
from prismd.web.server import serving
from prismd.web.settings import LiveView
from prismd.web.watcher import Watcher
from tests.support import PRISMD, free_port


def seen(seq, seconds=0, **more):
    box = {"x": 0.5, "y": 0.5, "box": (0, 0, 1, 1), "frame": seq}
    return Detection(
        source="a", time_ns=int(seconds * 1e9), seq=seq, label="", score=1, **box | more
    )


@pytest.fixture
def watcher():
    with (made := Watcher(dict)).following():
        yield made


@pytest.fixture
def port(tmp_path):
    watcher = Watcher(dict, tmp_path)
    with watcher.following(), serving(settings := LiveView(port=free_port()), watcher, "the key"):
        watcher.write(seen(0))
        yield settings.port


def ask(port, path="/state", method="GET", body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    with connection.getresponse() as reply:
        reply.body = reply.read()
    connection.close()
    return reply


def test_the_page_and_its_state_are_served(port):
    assert b"<title>prismd" in ask(port, "/").body
    assert json.loads(ask(port, Host=f"localhost:{port}").body)["events"] == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ],
)
def test_another_site_is_refused(port, headers):
    assert ask(port, **headers).status == 403


def test_only_the_own_page_with_the_operators_key_gives_verdicts(port, tmp_path):
    post = partial(ask, port, "/verdict", "POST", '{"id": "0", "verdict": "true"}')
    assert post().status == post(X_Key="another").status == 403
    assert post(X_Key="the key", Origin="http://elsewhere.example").status == 403
    assert ask(port, "/arm", "POST", "{}", X_Key="the key").status == 403
    assert b"the key" not in ask(port).body and not (tmp_path / "verdicts.csv").exists()
    assert post(X_Key="the key").status == 200
    assert "0,#0,true" in (tmp_path / "verdicts.csv").read_text()
    for body, status in (
        ('{"id": "7", "verdict": "true"}', 409),
        ('{"id": "0", "verdict": "clear"}', 409),
        ("[", 400),
    ):
        assert ask(port, "/verdict", "POST", body, X_Key="the key").status == status
    assert ask(port, "/../pyproject.toml").status == 404
    assert ask(port, "/state?after=soon").status == 400


def test_a_stalled_viewer_holds_up_no_other(port):
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"GET /sta")
        assert ask(port).status == 200


def test_serving_other_hosts_needs_a_token():
    with pytest.raises(InputError, match="token_file"):
        validated(LiveView, {"host": "0.0.0.0"})


def test_another_host_must_give_the_token(tmp_path, monkeypatch, watcher):
    monkeypatch.setattr("prismd.web.server._Handler._is_local", lambda _: False)
    settings = LiveView(port=free_port(), token_file=tmp_path / "token")
    with serving(settings, watcher):
        token = settings.token_file.read_text()
        assert settings.token_file.stat().st_mode & 0o077 == 0
        assert ask(settings.port).status == 401
        assert ask(settings.port, "/state?token=wrong", Cookie="prismd=wrong").status == 401
        cookie = ask(settings.port, f"/?token={token}").getheader("Set-Cookie").split(";")[0]
        assert ask(settings.port, Cookie=cookie).status == 200


def test_a_chosen_port_that_is_taken_is_an_error(port, watcher):
    with pytest.raises(InputError, match=str(port)), serving(LiveView(port=port), watcher):
        pass


def test_a_viewer_gets_each_event_once_and_all_of_them_after_a_restart(watcher):
    gaps = [Gap(source="a", time_ns=0, first=n, count=1, reason="dropped") for n in range(2)]
    watcher.write(gaps[0])
    first = watcher.state("", 0)
    watcher.write(gaps[1])
    for run, expected in (first["run"], [1]), ("an earlier run", [0, 1]):
        events = watcher.state(run, first["revision"])["events"]
        assert [each.first for each in events] == expected


@pytest.mark.parametrize(
    ("sensor", "shape", "titles"),
    [
        (Sensor(), (50, 1), ["Colour"]),
        (Sensor(layout="image"), (3, 2000), ["Image"]),
        (Sensor(layout="planes", planes=("808nm", "905nm")), (2, 90, 60), ["808 nm", "905 nm"]),
        (
            Sensor(layout="mosaic", mosaic_deg=((90, 45), (135, 0))),
            (41, 1801),
            ["Intensity", "DoLP", "AoLP"],
        ),
    ],
)
@pytest.mark.parametrize("value", [0, np.nan])
def test_any_frame_gets_its_panels_and_a_crop(sensor, shape, titles, value, watcher):
    data = np.full(shape, value, np.float32)
    watcher.write(Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor))
    watcher.write(seen(0))
    assert [each["title"] for each in watcher.state("", 0)["pictures"]["a"]["panels"]] == titles
    watcher._writer.submit(tuple).result()
    assert [each["title"] for each in watcher.card("0")["looks"][0]["crop"]["panels"]] == titles


def test_a_row_is_one_object_and_a_reused_track_number_overwrites_none(watcher):
    tracked = [
        seen(0, 0, track=1),
        seen(1, 1, track=1),
        seen(2, 2, track=1, frame=0),
        seen(3, 99, track=1),
    ]
    still = [seen(4, 100), seen(5, 101), seen(6, 102, x=9, box=(8, 0, 10, 1))]
    for each in tracked + still:
        watcher.write(each)
    assert [row["id"] for row in watcher.state("", 0)["rows"]] == ["0", "2", "3", "4", "6"]


def test_review_ends_on_a_signal_that_reaches_another_of_its_threads(tmp_path):
    (tmp_path / "detections.jsonl").touch()
    command = [*PRISMD, "review", tmp_path, "--port", str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as review:
        try:
            review.stdout.readline()
            threads = {each.id for each in psutil.Process(review.pid).threads()} - {review.pid}
            assert ask(port).status == 200
            os.kill(max(threads), signal.SIGTERM)
            assert review.wait(30) == 0
        finally:
            review.kill()
