"""The daemon's status, for a person."""

import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any


def status_text(status: dict[str, Any]) -> str:
    uptime = timedelta(seconds=round(status["uptime_s"]))
    state = "ready" if status["ready"] else "not ready"
    lines = [f"{status['name']}: {state}, up {uptime}, next seq {status['seq']:,}"]
    lines += [f"PROBLEM: {problem}" for problem in status["problems"]]
    for name, source in status["sources"].items():
        lines += _source(name, source)
    recording, disk, laser = status["recording"], status["disk"], status["laser"]
    written = f"{recording['path']} ({recording['bytes'] / 1e6:,.1f} MB)"
    lines.append(f"recording: {written if recording['active'] else 'off'}")
    if disk:
        lines.append(f"disk: {disk['free_bytes'] / 1e9:,.1f} GB free for {disk['path']}")
    if laser["sources"]:
        armed = f"ARMED for {laser['remaining_s']:.0f} s more"
        lines.append(f"lasers: {armed if laser['armed'] else 'disarmed; ' + laser['reason']}")
    lines.append(f"publishing: {', '.join(status.get('endpoints', [])) or 'off'}")
    lines += [f"{key}: {status[key]}" for key in ("log", "metrics", "frames") if key in status]
    return "\n".join(lines)


def _source(name: str, source: dict[str, Any]) -> Iterator[str]:
    chain = " → ".join([source["driver"], *(stage["kind"] for stage in source["stages"])])
    yield f"{name}: {source['state']} ({chain}), {source['restarts']} restarts"
    if source["frames_in"]:
        lost = ", ".join(f"{n:,} {reason}" for reason, n in source["frames_lost"].items() if n)
        latency = source["latency_ms"]
        yield (
            f"  frames: {source['frames_in']:,} in ({source['frames_in_per_s']:g}/s), "
            f"{source['frames_examined']:,} examined ({source['frames_per_s']:g}/s), "
            f"{lost or 'none lost'}"
        )
        yield f"  latency: {latency['p50']} ms median, {latency['p99']} ms p99"
        yield f"  detections: {source['detections']:,}; gaps: {source['gaps']:,}"
    for key, values in source["states"].items():
        if key != "swath":  # it is there for the page's map
            yield f"  {key}: {json.dumps(values, ensure_ascii=False)}"
