"""Recording, overload, a full disk and a slow radio: `python -m benchmarks.strain [NAME]...`.

A recording takes up to 7 GB. The full disk is a small tmpfs, which needs root.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
from spectral.io import envi

from benchmarks.rig import PRISMD, ROOT, SPECTRAL, bench, memory_mb, verdict
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.publisher import Publisher
from prismd.formats.recording import read_messages
from prismd.messages import Detection, Frame
from tests.radio import radio


def recording(rig):
    record(rig, "640 × 272 lines, while detecting,", 700, 30, "", SPECTRAL)


def camera(rig):
    """Its frames are noise, so any time spent on compressing them is lost."""
    record(rig, "2448 × 2048 images", 75, 15, ", images = true", "")


def record(rig, what, rate_hz, seconds, keys, stages):
    driver = f'kind = "looped", rate_hz = {rate_hz}{keys}'
    with rig.daemon(driver, stages, tables='record.folder = "flights"'):
        rig.source()
        time.sleep(seconds)
        source, status = rig.source(), rig.status()["recording"]
    frames = (each for each in read_messages(rig.folder / "flights") if isinstance(each, Frame))
    seqs, sizes = zip(*((each.seq, each.data.nbytes) for each in frames), strict=True)
    stored = sum(part.stat().st_size for part in rig.folder.glob("flights/*"))
    dropped = source["frames_lost"]["dropped"]
    whole = seqs == tuple(range(len(seqs))) and not dropped
    met = whole and len(seqs) >= source["frames_in"] >= 0.99 * rate_hz * seconds
    print(
        f"Recording {what} at {rate_hz}/s for {seconds} s: {len(seqs):,} frames, "
        f"{stored / 1e9:.1f} GB, {sum(sizes) / stored:.2f} times smaller, "
        f"{status['frames_lost']} unrecorded, {dropped} unexamined ({verdict(met)})"
    )


def compression(rig):
    """The whole recording of each real integer cube, against the cube's own bytes."""
    ratios = []
    for header in sorted(ROOT.parent.glob("shared/data/cubes/*/cube.hdr")):
        cube, path = envi.open(header).open_memmap(), rig.folder / f"{len(ratios)}.mcap"
        if cube.dtype.kind == "f":
            continue
        live, again = (
            subprocess.run([*PRISMD, "replay", *words, "--speed", "max"], capture_output=True)
            for words in ([header, "--record", path], [path])
        )
        lines = [each.data for each in read_messages(path) if isinstance(each, Frame)]
        assert np.array_equal(lines, cube) and (again.returncode, again.stdout) == (0, live.stdout)
        ratios.append(cube.nbytes / path.stat().st_size)
        print(f"  {header.parent.name}: {ratios[-1]:.2f}")
    if ratios:
        mean = np.mean(ratios)
        print(f"Real cubes are {mean:.2f} times smaller on average ({verdict(mean >= 2.3)})")


def overload(rig):
    """With the slowest of the usual detectors, so that the source can outrun it."""
    stage = '{ kind = "spectral", method = "rx" }'
    with rig.daemon('kind = "looped", rate_hz = 4000', stage):
        rig.source()
        time.sleep(4)
        capacity = rig.source()["frames_per_s"]
    before = len(rig.logged("gap"))
    with rig.daemon(f'kind = "looped", rate_hz = {2 * capacity}', stage) as daemon:
        rig.source()
        for second in range(5, 25, 5):
            time.sleep(5)
            now = rig.source()
            print(
                f"  {second} s: {now['frames_in_per_s']:.0f} lines/s in, {now['frames_per_s']:.0f} "
                f"examined, {memory_mb(daemon):.0f} MB, p99 {now['latency_ms']['p99']:.0f} ms"
            )
        os.kill(now["pid"], signal.SIGSTOP)  # so that the counts settle
        time.sleep(1.5)
        now = rig.source()
        gaps = [json.loads(line) for line in rig.logged("gap")[before:]]
        os.kill(now["pid"], signal.SIGCONT)
    reported = sum(gap["count"] for gap in gaps if "pixels" not in gap)
    met = reported and now["frames_in"] == now["frames_examined"] + reported
    print(
        f"Twice the load: {now['frames_in']:,} in, {now['frames_examined']:,} examined, "
        f"{reported:,} in published gaps ({verdict(met)})"
    )


def full_disk(rig):
    """The recording stops first, and then another program takes the rest."""
    disk = rig.folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "full", disk], check=True)
    try:
        driver = 'kind = "sim-flight", target_every_lines = 10'
        with rig.daemon(driver, tables='record.folder = "disk/flights"\nlog.folder = "disk/log"'):
            rig.source(900)
            subprocess.run(["cp", "/dev/zero", disk / "filler"], capture_output=True)
            rig.source(2_000)
            status = rig.status()
            listen = [*PRISMD, "listen", rig.endpoint, "--since", "0", "--count"]
            heard = subprocess.check_output([*listen, str(status["seq"] + 20)]).splitlines()
        frames = sum(isinstance(each, Frame) for each in read_messages(disk / "flights"))
    finally:
        subprocess.run(["umount", disk], check=True)
    print("A full disk:", *status["problems"], sep="\n  ")
    met = [json.loads(line)["seq"] for line in heard] == list(range(status["seq"] + 20))
    print(f"  {frames} lines recorded; a late subscriber got {len(heard)} ({verdict(met)})")


def slow_radio(rig):
    """`listen --since 0` fetches 64 kB at 1,000 bytes/s, while a new detection comes every 10 s."""
    fields = {"source": "cam", "label": "green-plastic", "score": 1 / 3, "x": 1.5, "y": 2.5}
    with (
        closing(Publisher(rig.endpoint, None)) as out,
        closing(DetectionLog(rig.folder)) as log,
        radio(rig.endpoint, 1_000) as link,
    ):

        def detect():
            out.write(Detection(seq=log.seq, time_ns=time.time_ns(), box=(1, 2, 3, 4), **fields))

        out.start(log, list)
        while log.position < 64_000:
            detect()
        backlog, heard, delays, start = log.seq, [], [], time.monotonic()
        command = [*PRISMD, "listen", link.endpoint, "--since", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as listen:
            while len(heard) < log.seq:
                heard.append((each := json.loads(listen.stdout.readline()))["seq"])
                if each["seq"] >= backlog:
                    delays.append((time.time_ns() - each["time_ns"]) / 1e9)
                if (seconds := time.monotonic() - start) > 10 * (log.seq - backlog + 1):
                    detect()
            listen.terminate()
        out.fall_silent()
    print(
        f"A backlog of 64 kB at 1,000 bytes/s: {seconds:.0f} s and {link.sent / 1e3:.0f} kB; "
        f"{len(delays)} new detections waited at most {max(delays):.1f} s "
        f"({verdict(sorted(heard) == [*range(log.seq)] and max(delays) < 5)})"
    )


if __name__ == "__main__":
    for job in recording, camera, compression, overload, full_disk, slow_radio:
        if job.__name__ in (sys.argv[1:] or [job.__name__]):
            with bench() as own:
                job(own)
