"""The demo: the real daemon on a simulated rig, heard over ZMQ as any subscriber would hear it."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import zmq

from prismd import bus, wire
from prismd.daemon.config import Logging, Publish, load_rig
from prismd.daemon.service import Daemon
from prismd.messages import Array, Detection
from prismd.render.annotations import with_boxes, with_legend
from prismd.render.colours import save
from prismd.render.panels import ImagePanel
from prismd.sim.flight import Flight, SimFlight
from prismd.web.screens import PanelRow, Screens

PANEL_WIDTH = 640


def run_demo(config: Path, duration_s: float, out: Path) -> None:
    rig, screens = load_rig(config), Screens()
    name, source = next(iter(rig.sources.items()))
    print(f"Running {config.name} for {duration_s:g} s.", end=" ")
    print(f"Watch it at http://{rig.view.host}:{rig.view.port}", flush=True)
    endpoint = rig.publish.endpoint or bus.DEFAULT_ENDPOINT
    detections: list[Detection] = []
    best: tuple[PanelRow, list[Detection]] | None = None
    with tempfile.TemporaryDirectory() as log, ThreadPoolExecutor(1) as thread:
        # Simulated detections stay out of the log that a real rig on this machine would keep.
        own = {"publish": Publish(endpoint=endpoint, wait_for=1), "log": Logging(folder=Path(log))}
        daemon = Daemon(rig.model_copy(update=own), [screens])
        daemon.stop_on_signals()
        for heard in _listen(daemon, endpoint, thread.submit(daemon.run, duration_s)):
            for detection in heard:
                print(_described(detection), flush=True)
            detections += heard
            if picture := screens.pictures().get(name):
                shown = [each for each in detections[-200:] if picture.shows(each)]
                if not best or len(shown) >= len(best[1]):
                    best = picture, shown
    print(f"\n{len(detections)} detections.", end=" ")
    if isinstance(source.driver, SimFlight):
        truth = Flight(source.driver).truth(daemon.state.status()["sources"][name]["frames_in"])
        found = [
            any(abs(d.x - t.x - 1) < 2 > abs(d.y - t.y - 1) for d in detections) for t in truth
        ]
        print(f"{sum(found)} of the {len(truth)} planted targets were found.", end="")
    if best:
        save(out, np.hstack([_drawn(panel, *best) for panel in best[0].panels]))
        print(f"\nOpen {out} to see them.")
    else:
        advice = " Run it again, and `prismd ctl arm --for 60` in another terminal."
        print("\nNo frame came, so there is no picture." + advice * bool(daemon.state.emitters))


def _described(found: Detection) -> str:
    where = f"x {found.x:4.0f}  y {found.y:4.0f}"
    where += "" if found.lat is None else f"  lat {found.lat:.6f}  lon {found.lon:.6f}"
    return f"{found.seq:4}  {found.label}  score {found.score:.2f}  {where}"


def _listen(daemon: Daemon, endpoint: str, running: Future[None]) -> Iterator[list[Detection]]:
    """What has arrived, ten times a second, until the daemon has ended."""
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        try:
            socket.subscribe(b"detection/")
            while not daemon.state.ready and not wait([running], 0.05).done:
                pass
            if daemon.state.ready:  # or the port may be another daemon's
                bus.connect(socket, endpoint)
            while not wait([running], 0.1).done or socket.poll(100):
                heard = []
                while socket.poll(0):
                    heard.append(wire.decode(socket.recv_multipart()))
                yield [each for each in heard if isinstance(each, Detection)]
        finally:
            daemon.state.stop.set()
    running.result()


def _drawn(panel: ImagePanel, row: PanelRow, detections: list[Detection]) -> Array:
    image = with_boxes(panel.image, row.extent, detections, PANEL_WIDTH)
    return with_legend(ImagePanel(f"{panel.title} (simulated)", image, panel.legend))
