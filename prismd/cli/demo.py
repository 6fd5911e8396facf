"""The demo: the real daemon on a simulated rig, heard over ZMQ as any subscriber would hear it."""

import tempfile
from base64 import b64decode
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import cv2
import numpy as np
import zmq

from prismd import bus, wire
from prismd.daemon.config import Logging, Publish, load_rig
from prismd.daemon.service import Daemon
from prismd.messages import Array, Detection
from prismd.sim.flight import Flight, SimFlight
from prismd.web.screens import PanelRow
from prismd.web.watcher import Watcher

PANEL_WIDTH = 640
WHITE, CYAN = (255, 255, 255), (255, 224, 39)


def run_demo(config: Path, duration_s: float, out: Path) -> None:
    rig, watcher = load_rig(config), Watcher(dict)
    name, source = next(iter(rig.sources.items()))
    print(f"Running {config.name} for {duration_s:g} s.", end=" ")
    print(f"Watch it at http://{rig.view.host}:{rig.view.port}", flush=True)
    detections: list[Detection] = []
    best: tuple[PanelRow, list[Detection]] | None = None
    with tempfile.TemporaryDirectory() as log, ThreadPoolExecutor(1) as thread:
        # Simulated detections stay out of the log that a real rig on this machine would keep.
        own = {"publish": Publish(wait_for=1), "log": Logging(folder=Path(log))}
        daemon = Daemon(rig.model_copy(update=own), [watcher])
        daemon.stop_on_signals()
        for heard in _listen(daemon, thread.submit(daemon.run, duration_s)):
            for detection in heard:
                print(wire.to_json(detection).decode(), flush=True)
            detections += heard
            if picture := watcher.state("", 0)["pictures"].get(name):
                shown = [each for each in detections[-200:] if picture.shows(each)]
                if not best or len(shown) >= len(best[1]):
                    best = picture, shown
    print(f"{len(detections)} detections.", end=" ")
    if isinstance(source.driver, SimFlight):
        truth = Flight(source.driver).truth(daemon.state.status()["sources"][name]["frames_in"])
        found = [
            any(abs(d.x - t.x - 1) < 2 > abs(d.y - t.y - 1) for d in detections) for t in truth
        ]
        print(f"{sum(found)} of the {len(truth)} planted targets were found.", end=" ")
    if best:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(cv2.imencode(".png", _draw(*best))[1].tobytes())
    print(f"Picture: {out}" if best else "No frame came, so there is no picture.")


def _listen(daemon: Daemon, running: Future[None]) -> Iterator[list[Detection]]:
    """What has arrived, ten times a second, until the daemon has ended."""
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        try:
            socket.subscribe(b"detection/")
            while not daemon.state.ready and not wait([running], 0.05).done:
                pass
            if daemon.state.ready:  # or the port may be another daemon's
                bus.connect(socket, bus.DEFAULT_ENDPOINT)
            while not wait([running], 0.1).done or socket.poll(100):
                heard = []
                while socket.poll(0):
                    heard.append(wire.decode(socket.recv_multipart()))
                yield [each for each in heard if isinstance(each, Detection)]
        finally:
            daemon.state.stop.set()
    running.result()


def _draw(picture: PanelRow, detections: list[Detection]) -> Array:
    """The live view's panels side by side."""
    left, top, width, height = picture.extent
    zoom, panels = PANEL_WIDTH / width, []
    for panel in picture.panels:
        image = cv2.imdecode(np.frombuffer(b64decode(panel.image.split(",")[1]), "u1"), 1)
        assert image is not None
        image = cv2.resize(image, (PANEL_WIDTH, round(height * zoom)))
        for each in detections:
            box = (np.array(each.box) - [left, top, left, top]) * zoom + [-8, -8, 8, 8]
            x0, y0, x1, y1 = box.astype(int).tolist()
            cv2.rectangle(image, (x0, y0), (x1, y1), CYAN, 2)
            label = f"{each.label} {each.score:.3g}"
            _write(image, label, min(x0, PANEL_WIDTH - 9 * len(label)), max(y0 - 5, 14), CYAN)
        image = cv2.copyMakeBorder(image, 0, 28, 2, 2, cv2.BORDER_CONSTANT)
        scale = f", {panel.legend[0]} to {panel.legend[1]}" if panel.legend else ""
        _write(image, f"{panel.title}{scale} (simulated)", 8, len(image) - 9, WHITE)
        panels.append(image)
    return np.hstack(panels)


def _write(image: Array, text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
    for shift, ink in (1, (0, 0, 0)), (0, colour):
        place = x + shift, y + shift
        cv2.putText(image, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, 1, cv2.LINE_AA)
