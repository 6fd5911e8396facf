"""What the live view costs a simulated flight that is replayed at full speed."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from urllib.request import urlopen

from benchmarks.bench_daemon import TARGET, lines_per_second, replay, save
from benchmarks.table import figure
from prismd.sim.flight import Flight, SimFlight
from tests.support import free_port


def watch(port, done, pictures):
    """Ask as the page does. Its drawing is the tablet's work, not the rig's."""
    state = {"run": "", "revision": 0}
    while not done.wait(0.2):
        address = "http://127.0.0.1:{}/state?run={run}&after={revision}".format(port, **state)
        with suppress(OSError), urlopen(address) as reply:
            state = json.load(reply)
            pictures += state["pictures"]


def rate(header, case):
    port, done, pictures = free_port(), Event(), []
    view = [] if case == "off" else ["--view-port", str(port)]
    if case == "watched":
        Thread(target=watch, args=(port, done, pictures)).start()
    try:
        heard = replay(header, "--target", TARGET, "--speed", "max", *view)
    finally:
        done.set()
    assert bool(pictures) == (case == "watched")
    return lines_per_second(heard[10:])


with tempfile.TemporaryDirectory() as folder:
    header = Path(folder, "flight.hdr")
    save(Flight(SimFlight(seed=7, target_every_lines=50)), 9_000, header)
    runs = [
        {case: rate(header, case) for case in ("off", "unwatched", "watched")} for _ in range(5)
    ]
best = {case: max(run[case] for run in runs) for case in runs[0]}
figure("640×272 lines with no view", best["off"], "lines/s", via="daemon")
for case, goal in ("unwatched", None), ("watched", 10):
    cost = 100 * (1 - best[case] / best["off"])
    figure(f"What the view costs, {case}", cost, "%", via="daemon", at_most=goal)
