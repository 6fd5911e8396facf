"""`prismd detect` on simulated surveys of 5 and 50 strips, with 1,000 objects for each strip."""

import tempfile
from pathlib import Path

from benchmarks.survey_accuracy import table
from benchmarks.survey_scale import detect
from prismd.sim.survey import SimSurvey, write_survey


def run(folder, passes):
    settings = SimSurvey(passes=passes, lines=2_000, bands=32, objects=1_000 * passes)
    seen = (write_survey(folder, settings).objects[:, 2] > 0).sum()
    references = "--dark", folder / "darkReference.hdr", "--white", folder / "whiteReference.hdr"
    options = "--target", folder / "target.csv", "--ground", 250, "--out", folder / "out"
    seconds, private = detect(folder, *references, *options)
    listed = sum(row["tier"] == "detection" for row in table(folder / "out/candidates.csv"))
    print(f"{passes} strips: {seconds:.1f} s, {private:.0f} MB; {listed:,} listed of {seen:,} seen")
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        run(Path(small, "warm"), 2)
        ratio = run(Path(large), 50) / run(Path(small, "flight"), 5)
    print(f"Ten times the data takes {ratio:.1f} times as long (goal 10)")
