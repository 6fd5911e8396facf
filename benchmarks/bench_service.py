"""Starting, restarting, the frame bus, recording, and a subscriber that stalls."""

import os
import signal
import sys
import threading
import time
from contextlib import closing
from itertools import count, islice

import numpy as np
import psutil
import zmq

import prismd
from benchmarks.rig import bench
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, python
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.publisher import Publisher
from prismd.messages import Detection

FLIGHT = 'kind = "sim-flight"'
ZMQ_SENDER = """
import sys, numpy, zmq
socket = zmq.Context().socket(zmq.PUSH)
socket.sndhwm, socket.sndbuf = 4, 4 << 20
socket.connect(sys.argv[1])
frame = numpy.ones((2048, 2448), "u1")
while True:
    socket.send(frame, copy=False)
"""


def starts(rig):
    def until_ready():
        start = time.monotonic()
        with rig.daemon(FLIGHT):
            return time.monotonic() - start

    figure("`--help`", cli_seconds("--help"), "s", via="CLI", at_most=0.3)
    ready_s = min(until_ready() for _ in range(3))  # the first may compile
    figure("Ready, with a warm cache", ready_s, "s", via="daemon", at_most=3)
    with rig.daemon(FLIGHT):
        rig.source(400)
        seconds = cli_seconds("listen", rig.endpoint, "--since", 0, "--count", 1)
        figure("`listen`, to its first line", seconds, "s", via="CLI", at_most=0.3)
        figure("`ctl status`", cli_seconds("ctl", "status"), "s", via="CLI")
        for name, number in ("killed", signal.SIGKILL), ("hung", signal.SIGSTOP):
            os.kill(rig.source()["pid"], number)
            while (source := rig.source())["state"] == "running":
                time.sleep(0.01)
            noticed = time.monotonic()
            rig.source(source["frames_in"])
            seconds = time.monotonic() - noticed
            figure(f"A {name} driver is back, once noticed", seconds, "s", via="daemon", at_most=3)
            time.sleep(1)


def plain_zmq_rate(endpoint):
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.rcvhwm = 4
        socket.bind(endpoint)
        sender = psutil.Popen([sys.executable, "-c", ZMQ_SENDER, endpoint])
        try:
            return 200 / best_seconds(lambda: [len(socket.recv(copy=False)) for _ in range(200)], 3)
        finally:
            sender.kill()
            sender.wait()


def bus(rig):
    with rig.daemon('kind = "looped", images = true, rate_hz = 100_000', ""):
        rig.source(20)
        time.sleep(3)
        rate = rig.source()["frames_per_s"]
    peer = plain_zmq_rate(f"ipc://{rig.folder}/peer")
    job = "2448×2048 frames from a driver's process"
    report(job, rate, peer, unit="frames/s", via="daemon", against="pyzmq")


def recordings(rig):
    """Three seconds of 640 × 272 lines, written and read beside the `mcap` library."""
    from mcap.reader import make_reader
    from mcap.writer import CompressionType, Writer

    from prismd.formats import container
    from prismd.formats.recording import Role, entry, read_messages
    from prismd.messages import Frame

    lines = np.random.default_rng(0).integers(0, 4096, (1_050, 640, 272), np.uint16)
    frames = [Frame(source="cam", time_ns=y, seq=y, data=line) for y, line in enumerate(lines)]
    path, runs = rig.folder / "lines.mcap", count()

    def library_write():
        with path.open("wb") as file:
            writer = Writer(file, 4 << 20, CompressionType.NONE)
            writer.start()
            channel = writer.register_channel("cam", "raw", 0)
            for frame in frames:
                writer.add_message(channel, frame.seq, frame.data.tobytes(), frame.seq)
            writer.finish()

    def library_read():
        with path.open("rb") as file:
            for *_, message in make_reader(file, validate_crcs=True).iter_messages():
                np.frombuffer(message.data, np.uint16)

    def write():
        writer = container.Writer(path, [], 0)
        with writer.file:
            for y in range(0, len(frames), 12):
                writer.add_chunk([entry(Role.INPUT, f.seq, f) for f in frames[y : y + 12]])
            writer.finish()

    def afresh(work):
        def timed():
            path.unlink(missing_ok=True)
            start = time.perf_counter()
            work()
            return time.perf_counter() - start

        return min(timed() for _ in range(4))

    peer_write, peer_read = afresh(library_write), best_seconds(library_read, 3)
    limit = afresh(lambda: path.write_bytes(lines.data))
    report("Writing a recording of 366 MB", afresh(write), peer_write, against="mcap", limit=limit)
    seconds = best_seconds(lambda: sum(1 for _ in read_messages(path)), 3)
    report("Reading it, with checksums", seconds, peer_read, against="mcap")
    figure("`info` on it", cli_seconds("info", path), "s", via="CLI")
    seconds = best_seconds(
        lambda: python("-m", "prismd", "export", path, "--out", rig.folder / str(next(runs))), 1
    )
    figure("`export` of it", seconds, "s", via="CLI")


def stalled_subscriber(rig, count=50_000):
    """It reads nothing while another subscriber reads everything, and then it catches up."""
    fields = {"source": "cam", "label": "green-plastic", "score": 1 / 3, "x": 1.5, "y": 2.5}
    fields |= {"box": (1.0, 2.0, 3.0, 4.0), "details": {f"feature_{i}": 1 / 7 for i in range(12)}}
    delays = []

    def keep_up():
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.subscribe(b"detection/")
            socket.connect(rig.endpoint)
            for _ in range(count):
                sent = int(socket.recv_multipart()[1].split(b'"time_ns":')[1][:19])
                delays.append((time.time_ns() - sent) / 1e6)

    with (
        closing(Publisher(rig.endpoint, None)) as out,
        closing(DetectionLog(rig.folder)) as journal,
    ):
        out.start(journal, list)
        with closing(prismd.subscribe(rig.endpoint)) as stalled:
            other = threading.Thread(target=keep_up)
            other.start()
            while out.subscribers < 2:
                time.sleep(0.01)
            before = psutil.Process().memory_info().rss
            for seq in range(count):
                out.write(Detection(seq=seq, time_ns=time.time_ns(), **fields))
                while seq - len(delays) > 20:
                    time.sleep(1e-4)
            other.join()
            mb = (psutil.Process().memory_info().rss - before) / 1e6
            p99, start = sorted(delays)[count * 99 // 100], time.monotonic()
            assert [each.seq for each in islice(stalled, count)] == list(range(count))
        out.fall_silent()
    figure("Memory that a stalled subscriber costs", mb, "MB", via="daemon", at_most=50)
    figure("Another subscriber's delay meanwhile, p99", p99, "ms", via="daemon")
    figure("The stalled one catching up", count / (time.monotonic() - start), "detections/s")


if __name__ == "__main__":
    for job in starts, bus, recordings, stalled_subscriber:
        with bench() as own:
            job(own)
