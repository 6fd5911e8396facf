"""The daemon's status as Prometheus metrics."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from prismd.daemon.config import Metrics
from prismd.errors import InputError, explain

log = logging.getLogger(__name__)

DEFAULT_PORT = 7451
COUNTERS = {
    "frames_in": "Frames received from the driver",
    "frames_examined": "Frames that the stages examined",
    "pixels_masked": "Pixels left out of frames that were otherwise examined",
    "gaps": "Gaps published",
    "detections": "Detections published",
    "restarts": "Restarts of the driver",
}


class _Status(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        recording, disk = status["recording"], status["disk"]
        gauges = [
            ("ready", "Whether the daemon is ready", status["ready"]),
            ("problems", "How many things need an operator", len(status["problems"])),
            ("laser_armed", "Whether the lasers are armed", status["laser"]["armed"]),
            ("recording", "Whether a recording is being made", recording["active"]),
            ("recording_bytes", "The size of the latest recording", recording["bytes"]),
            ("recording_frames_lost", "Frames that it had to leave out", recording["frames_lost"]),
            ("disk_free_bytes", "Free space for recordings", disk["free_bytes"] if disk else 0),
        ]
        for name, text, value in gauges:
            yield GaugeMetricFamily(f"prismd_{name}", text, float(value))
        counters = {
            key: CounterMetricFamily(f"prismd_{key}", text, labels=["source"])
            for key, text in COUNTERS.items()
        }
        lost = CounterMetricFamily(
            "prismd_frames_lost", "Frames reported as gaps", labels=["source", "reason"]
        )
        up = GaugeMetricFamily("prismd_source_up", "Whether it is running", labels=["source"])
        queue = GaugeMetricFamily("prismd_queue_bytes", "Frames waiting", labels=["source"])
        latency = GaugeMetricFamily(
            "prismd_latency_seconds",
            "From a frame's arrival to the end of its stages, over the last 1,024",
            labels=["source", "percentile"],
        )
        for name, source in status["sources"].items():
            for key, counter in counters.items():
                counter.add_metric([name], source[key])
            for reason, frames in source["frames_lost"].items():
                lost.add_metric([name, reason], frames)
            up.add_metric([name], float(source["state"] == "running"))
            queue.add_metric([name], source["queue_bytes"])
            for percentile, ms in source["latency_ms"].items():
                if ms is not None:
                    latency.add_metric([name, percentile[1:]], ms / 1000)
        yield from (*counters.values(), lost, up, queue, latency)


def serve_metrics(settings: Metrics, status: Callable[[], dict[str, Any]], stack: ExitStack) -> str:
    """Until `stack` closes. Returns their address."""
    registry = CollectorRegistry()
    registry.register(_Status(status))
    ProcessCollector(registry=registry)
    for port in (DEFAULT_PORT, 0) if settings.port is None else (settings.port,):
        try:
            server, _ = start_http_server(port, settings.host, registry)
        except OSError as error:
            cause = explain(error)
            continue
        stack.callback(stack.enter_context(server).shutdown)
        address = f"http://{settings.host}:{server.server_port}/metrics"
        log.info("metrics at %s", address)
        return address
    raise InputError(f"cannot serve metrics on {settings.host}:{port}: {cause}")
