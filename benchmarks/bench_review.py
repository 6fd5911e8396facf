"""`prismd review` in Chromium, on simulated surveys of 5,000 and 50,000 objects."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.survey_scale import detect
from benchmarks.table import figure
from prismd.sim.survey import SimSurvey, write_survey
from tests.support import PRISMD, free_port
from tests.web.test_browser import chromium, judge, until


@contextmanager
def timed(job, **goal):
    start = time.perf_counter()
    yield
    figure(job, time.perf_counter() - start, "s", via="CLI", **goal)


def review(out, title, opens_s=None, reranks_s=None):
    command = [*PRISMD, "review", out, "--port", str(port := free_port())]
    with chromium() as browser, subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            with timed(f"{title}: the page opens", at_most=opens_s):
                browser.get(f"http://127.0.0.1:{port}")
                until(browser, "$('#looks img') && $('#map img')")
            with timed(f"{title}: then the cubes are read, once"):
                until(browser, "!$('#problems').textContent.includes('Reading')")
            for key in "tfft":
                judge(browser, key)
            with timed(f"{title}: a verdict reranks and shows the next", at_most=reranks_s):
                judge(browser, "t")
        finally:
            server.terminate()


def run(title, settings, *goals):
    with tempfile.TemporaryDirectory() as name:
        write_survey(folder := Path(name), settings)
        detect(folder, "--config", folder / "survey.toml", "--out", folder / "out")
        review(folder / "out", title, *goals)


if __name__ == "__main__":
    run(
        "Review of 1 GB, 5,000 objects",
        SimSurvey(lines=1_000, samples=640, bands=272, objects=5_000),
        2,
        1,
    )
    if "large" in sys.argv:
        run("Review of 50,000 objects", SimSurvey(passes=50, lines=2_000, bands=32, objects=50_000))
