"""Twenty minutes of detecting and recording 350 lines/s: `python -m benchmarks.soak [MINUTES]`.

Each minute's parts of the recording are deleted, so it takes about 5 GB.
"""

import sys
import time

from benchmarks.rig import bench, memory_mb, verdict

if __name__ == "__main__":
    minutes = int(sys.argv[1]) if sys.argv[1:] else 20
    with bench() as rig, rig.daemon('kind = "looped"', tables='record.folder = "parts"') as daemon:
        rig.source()
        start, levels = time.monotonic(), []
        for minute in range(1, minutes + 1):
            time.sleep(start + 60 * minute - time.monotonic())
            source, recording = rig.source(), rig.status()["recording"]
            levels.append(memory_mb(daemon))
            lost = sum(source["frames_lost"].values()) + recording["frames_lost"]
            for part in sorted(rig.folder.glob("parts/*.mcap"))[:-1]:
                part.unlink()
            print(
                f"minute {minute}: {source['frames_in']:,} lines, {lost} lost, "
                f"{recording['bytes'] / 1e9:.1f} GB recorded, "
                f"{source['detections']:,} detections, {levels[-1]:.1f} MB, {source['latency_ms']}",
                flush=True,
            )
    drift = max(abs(level / levels[0] - 1) for level in levels)
    met = not lost and recording["active"] and not source["restarts"] and drift <= 0.05
    print(f"{lost} lines lost; memory within {drift:.1%} of its first minute ({verdict(met)})")
    sys.exit(not met)
