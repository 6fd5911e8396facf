"""Running daemons, in a thread or as a process."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from typer.testing import CliRunner

from prismd.cli.main import group
from prismd.daemon import instance
from prismd.daemon.config import Rig
from prismd.daemon.control import client as control_client
from prismd.daemon.control import requests
from prismd.daemon.service import Daemon
from prismd.errors import InputError
from prismd.settings import validated
from tests.support import PRISMD


class Heard(list):
    def write(self, message):
        self.append(message)

    def of(self, kind):
        return [each for each in self if isinstance(each, kind)]


def camera(stage=(), **driver):
    return {
        "driver": {"kind": "test-camera", **driver},
        "stages": [{"kind": "test-summing", **dict(stage)}],
    }


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def running(sources, to=None, sinks=(), **tables):
    """The state of a daemon in a thread, with `.heard`, and `.ended` for a finite source."""
    quiet = {"publish": {"endpoint": None}, "view": {"enabled": False}}
    rig = validated(Rig, {"sources": sources, "metrics": {"enabled": False}, **quiet, **tables})
    heard = Heard()
    service = Daemon(rig, [*sinks, heard], record=to)
    daemon = service.state
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(service.run)
        daemon.heard, daemon.ended = heard, job.result
        try:
            until(lambda: daemon.ready or job.done())
            if job.done():
                job.result()
            yield daemon
        finally:
            daemon.stop.set()
        job.result()


def frames_pass(daemon, frames, source="cam"):
    """Wait until so many more have been examined."""

    def examined():
        return daemon.status()["sources"][source]["frames_examined"]

    goal = examined() + frames
    until(lambda: examined() >= goal)


@contextmanager
def spawned(config, *arguments, **options):
    """A daemon as a process, once it is ready."""

    def ready():
        assert daemon.poll() is None
        with suppress(InputError):
            (client,) = control_client.find(None, None).values()
            return client.ask(requests.Status())["ready"]

    with subprocess.Popen([*PRISMD, "run", config, *arguments], **options) as daemon:
        try:
            until(ready)
            yield daemon
        finally:
            daemon.kill()


def command(*arguments):
    """The command line, in this process. Returns what it printed."""
    app = group("prismd.cli.commands")
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def replayed(*arguments):
    speed = () if "--speed" in arguments else ("--speed", "max")
    return [json.loads(line) for line in command("replay", *arguments, *speed).splitlines()]


def logged(kind="detection"):
    files = sorted(Path(instance.state_root()).glob("*/detections-*.jsonl"))
    entries = (json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1])
    return [entry for entry in entries if entry["type"] == kind]
