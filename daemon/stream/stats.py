"""Counting what happens to one source's frames."""

import time
from collections import deque
from typing import Any, get_args, get_type_hints

from prismd.messages import Detection, Gap, Message, State

RATE_WINDOW_S = 3.0
MAX_STATES = 256


class SourceStats:
    """The stages' thread writes to it, and any thread may read."""

    def __init__(self) -> None:
        self._frames = self._detections = self._gaps = self._pixels = self._unexamined = 0
        self._lost = dict.fromkeys(get_args(get_type_hints(Gap)["reason"]), 0)
        self._last_loss: tuple[float, str] | None = None
        self._states: dict[str, dict[str, Any]] = {}
        self._latencies: deque[float] = deque(maxlen=1_024)
        self._samples: deque[tuple[float, int, int]] = deque()

    def frame_done(self, arrived: float) -> None:
        self._frames += 1
        self._latencies.append(time.monotonic() - arrived)

    def count(self, result: Message, from_stage: bool) -> None:
        if isinstance(result, Detection):
            self._detections += 1
        elif isinstance(result, Gap):
            frames = 0 if result.pixels else result.count
            self._gaps += 1
            if result.reason in ("dropped", "failed"):
                self._last_loss = time.monotonic(), result.detail
            self._pixels += result.pixels or 0
            self._lost[result.reason] += frames
            self._unexamined += frames * from_stage
        elif isinstance(result, State) and (
            result.name in self._states or len(self._states) < MAX_STATES
        ):
            self._states[result.name] = result.values

    def problems(self) -> list[str]:
        """Those that the latest state of each device and stage names."""
        return [str(v["problem"]) for v in self._states.copy().values() if v.get("problem")]

    def trouble(self) -> str:
        """Why frames are going unexamined just now, if they are."""
        loss = self._last_loss
        return loss[1] if loss and time.monotonic() - loss[0] < RATE_WINDOW_S else ""

    def sample(self, frames_in: int) -> None:
        now = time.monotonic()
        self._samples.append((now, frames_in, self._frames))
        while now - self._samples[0][0] > RATE_WINDOW_S:
            self._samples.popleft()

    def status(self) -> dict[str, Any]:
        samples, latencies = list(self._samples) or [(0, 0, 0)], sorted(self._latencies.copy())
        seconds, came, went = (b - a for a, b in zip(samples[0], samples[-1], strict=True))
        return {
            "frames_in_per_s": round(came / (seconds or 1), 1),
            "frames_per_s": round(went / (seconds or 1), 1),
            "frames_examined": max(self._frames - self._unexamined, 0),
            "frames_lost": dict(self._lost),
            "pixels_masked": self._pixels,
            "gaps": self._gaps,
            "detections": self._detections,
            "latency_ms": {
                name: round(1000 * latencies[int(share * len(latencies))], 2) if latencies else None
                for name, share in (("p50", 0.5), ("p99", 0.99))
            },
            "states": dict(self._states),
        }
