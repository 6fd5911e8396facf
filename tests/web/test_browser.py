"""The page in a real browser: for each simulated rig, a replay and a survey."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from threading import Thread

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from prismd.cli.shipped import copy_config, shipped_config
from prismd.sim.flight import Flight, SimFlight
from prismd.sim.survey import SimSurvey, write_survey
from tests.support import PRISMD, free_port, prismd, save_flight
from tests.survey.flights import SMALL, survey, table

QUIET = "background-networking component-update gpu quic sync"


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["headless", "no-first-run", *(f"disable-{each}" for each in QUIET.split())]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, Service(driver)) as chrome:
        resize(chrome, 1400, 800)
        yield chrome


@pytest.fixture(scope="module")
def browser():
    with chromium() as chrome:
        yield chrome


def until(browser, expression):
    """Wait for JavaScript to give something true. `$` and `$$` find elements."""
    script = (
        "const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)];"
    )
    wait = WebDriverWait(browser, 150, 0.1)
    return wait.until(lambda page: page.execute_script(f"{script} return {expression}"), expression)


@contextmanager
def watching(browser, port, *arguments, reload=True):
    command = [*PRISMD, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            assert any(f":{port}" in line for line in server.stdout)
            Thread(target=server.stdout.read, daemon=True).start()
            if reload:
                browser.get(f"http://127.0.0.1:{port}")
            yield server
        finally:
            server.terminate()
            server.wait()
            time.sleep(0.05)


def press(browser, keys):
    ActionChains(browser).send_keys(keys).perform()


def resize(browser, width, height):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 900}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def in_sight(selector):
    within = "b.height > 9 && b.top >= 0 && b.bottom <= innerHeight && b.right <= innerWidth"
    return f"(b => {within})($('{selector}').getBoundingClientRect())"


def judge(browser, key):
    """Returns the name of what was judged, once the next shows."""
    title = until(browser, "!$('#judging').hidden && $('#looks dl') && $('#detail h2').textContent")
    press(browser, key)
    until(browser, f"$('#detail h2').textContent != {json.dumps(title)}")
    return title.split()[0]


def own_ports(rig, folder):
    """A shipped config, moved off the default ports."""
    config, port = folder / "rig.toml", free_port()
    copy_config(shipped_config(rig, "sim-"), config)
    text = re.sub(r"(?m)^\[publish]\n.*\n", "", config.read_text())
    text += f'\n[publish]\nendpoint = "tcp://127.0.0.1:{free_port()}"\n'
    config.write_text(f"{text}\n[view]\nport = {port}\n")
    return config, port


@pytest.mark.parametrize(
    ("rig", "titles"),
    [
        ("pushbroom", ["Colour", "Score"]),
        ("spectropolarimetric", ["Intensity", "DoLP", "AoLP", "Score"]),
        ("polarisation-camera", ["Intensity", "DoLP", "AoLP"]),
        ("dual-band", ["808 nm", "905 nm"]),
    ],
)
def test_pictures_update_and_a_detection_opens(browser, tmp_path, rig, titles):
    config, port = own_ports(rig, tmp_path)
    with watching(browser, port, "run", config):
        if rig == "dual-band":
            until(browser, "$('#rig').textContent.includes('disarmed')")
            until(browser, "/^(?!starting).*No frames/.test($('.chips')?.textContent)")
            prismd("ctl", "arm", "--for", 120)
            until(browser, "$('#rig').textContent.includes('ARMED')")
        until(
            browser, f"$$('#sources figcaption b').map(b => b.textContent) == '{','.join(titles)}'"
        )
        until(browser, "window.first = $('#sources img').naturalWidth && $('#sources img').src")
        until(browser, "$('#sources img').src != window.first")
        until(browser, "$('#sources rect')")
        press(browser, Keys.DOWN)
        until(
            browser, "$('#looks img')?.naturalWidth && $('#looks dl').textContent.includes('score')"
        )
        until(browser, "$('#judging').hidden && $('#problems').textContent.includes('Read-only')")
        until(browser, "$$('#headings button').length == 5 && $('#kinds span')")
        if rig == "pushbroom":
            until(browser, "$('#looks path.target') && !$('#ground').hidden")
        if rig == "spectropolarimetric":
            until(browser, "$('.histogram path')")
            until(browser, "/AoLP[\\d.]+°/.test($('#looks dl').textContent)")
            scales = "$$('figcaption').map(c => c.textContent).filter(t => t.startsWith('DoLP'))"
            assert len({*until(browser, f"{scales}.length == 2 && {scales}")}) == 1
            until(browser, "$('#sources img').src != (window.then ??= $('#sources img').src)")
            assert until(browser, "$('#count').textContent") == "6 in all"
        if rig == "dual-band":
            before = until(browser, "$$('#rows .row').map(row => row.id)")
            prismd("ctl", "set", "range_m=5000")
            until(browser, "$('#kinds .unclassified') && $('#problems .bad')")
            assert until(browser, "$$('#rows .row').map(row => row.id)")[: len(before)] == before
            resize(browser, 390, 800)
            until(browser, f"{in_sight('#rig .bad')} && {in_sight('#close')}")
            resize(browser, 1400, 800)


def test_a_flight_outlasts_a_kill_with_its_rows_crops_gaps_and_verdicts(browser, tmp_path):
    config, port = own_ports("pushbroom", tmp_path)
    with watching(browser, port, "run", config) as daemon:
        until(browser, "$$('#rows .row').length > 2")
        browser.get(prismd("ctl", "view").stdout.strip())
        until(browser, "!location.hash && $('#rows .row')")
        press(browser, "j")
        name = judge(browser, "t")
        (stage, _) = json.loads(prismd("ctl", "status", "--json").stdout)["sources"]["vnir"][
            "stages"
        ]
        assert [true for true, _ in stage["examples"]] == [True]
        rows = until(browser, "$$('#rows .row').map(row => row.id)")
        until(browser, "/\\d+ new/.test($('#fresh').textContent)")
        assert until(browser, "$$('#rows .row').map(row => row.id)")[: len(rows)] == rows
        daemon.kill()
    until(browser, "!$('#stale').hidden && $('#link').textContent == 'Stale'")
    with watching(browser, port, "run", config, reload=False):
        until(browser, "$('#stale').hidden && $('#gaps').textContent.includes('the daemon died')")
        until(browser, "$('.chips').textContent.includes('1 gap of unknown length')")
        browser.find_element("id", "search").send_keys(name)
        until(browser, f"$('#row-{name[1:]}.true')").click()
        until(browser, "$('#looks img')?.naturalWidth && !$('#ground').hidden")


def test_a_finished_replay_can_still_be_read_and_labels_stay_text(browser, tmp_path):
    scene = SimFlight(samples=100, bands=40, noise=0.002, target_every_lines=10)
    header, target = save_flight(tmp_path, Flight(scene), 3_000)
    label, port = "<img src=x onerror=window.hacked=1>", free_port()
    target = target.rename(tmp_path / f"{label}.csv")
    options = "--target", target, "--speed", 2, "--view-port", port, "--out", tmp_path
    with watching(browser, port, "replay", header, *options) as replay:
        until(browser, "$('#link').textContent == 'Replay finished'")
        count = len((tmp_path / "detections.jsonl").read_text().splitlines())
        assert count > 200 and until(browser, "$('#count').textContent") == f"{count} in all"
        until(browser, "$('#headings [value=name]')").click()
        until(browser, "$('#row-0')").click()
        until(browser, "$('#looks img')?.naturalWidth")
        assert until(browser, "$('#detail h2').textContent") == f"#0 {label}"
        assert until(browser, "$$('#rows img, h2 img').length == 0 && !window.hacked")
        browser.get("about:blank")
        assert replay.wait(60) == 0


@pytest.fixture
def results(tmp_path):
    write_survey(tmp_path / "flight", SimSurvey(**SMALL, objects=20))
    survey(tmp_path / "flight", tmp_path / "out")
    return tmp_path / "out"


def verdicts(path):
    return {row["name"]: row["verdict"] for row in table(path) if row["verdict"]}


def test_verdicts_survive_two_tabs_a_kill_and_a_rerun_and_notes_stay_text(browser, results):
    port, note = free_port(), "=<img src=x onerror=window.hacked=1>;é"
    with watching(browser, port, "review", results, "--port", port) as server:
        until(browser, "$('#map img')?.naturalWidth && $('#looks path.target')")
        until(browser, "!$('#problems').textContent.includes('Reading')")
        first = browser.current_window_handle
        press(browser, f"n{note}{Keys.ENTER}")
        said = {(noted := judge(browser, "t")): "true"}
        browser.switch_to.new_window()
        browser.get(f"http://127.0.0.1:{port}")
        said[judge(browser, "f")] = "false"
        undone = judge(browser, "u")
        press(browser, "z")
        until(browser, f"$('#detail h2').textContent.startsWith('{undone}') && !$('#rows .unsure')")
        browser.close()
        browser.switch_to.window(first)
        browser.find_element("id", "filter").send_keys("False")
        until(browser, "$('#rows .false') && !window.hacked")
        server.kill()
    assert verdicts(results / "verdicts.csv") == said
    with watching(browser, port, "review", results, "--port", port):
        until(browser, "$('#rows .true')").click()
        browser.refresh()
        assert until(browser, "$('#detail h2').textContent").startswith(noted)
        assert until(browser, "$('#note').value") == note
    for rerun in False, True:
        if rerun:
            survey(results.parent / "flight", results)
        assert verdicts(results / "candidates.csv") == said
        assert f"'{note}" in {row["note"] for row in table(results / "candidates.csv")}
        for name in "report.html", "candidates.kml", "candidates.gpx":
            text = (results / name).read_text()
            assert "judged true: =&" in text and "<img src=x" not in text
        assert '"verdict":"false"' in (results / "candidates.geojson").read_text()
    assert not [*results.glob("*edited*")]


@pytest.mark.parametrize("size", [(1400, 800), (820, 1100), (390, 800)])
def test_the_keyboard_and_small_screens_reach_everything(browser, results, size):
    resize(browser, *size)
    with watching(browser, port := free_port(), "review", results, "--port", port):
        until(browser, "$('#looks img')")
        press(browser, Keys.DOWN * 25)
        until(
            browser,
            f"{in_sight('[aria-selected=true]')} && {in_sight('#verdicts')} && {in_sight('#link')}",
        )
        top = until(browser, "$('#list').getBoundingClientRect().top")
        press(browser, Keys.ESCAPE)
        until(
            browser,
            f"$('#detail').hidden && document.activeElement.id == 'list'"
            f" && $('#list').getBoundingClientRect().top == {top}",
        )
        if size[0] < 700:
            browser.find_element("id", "scene-tab").click()
        scale = until(browser, f"{in_sight('#map')} && $('.leaflet-control-scale').outerHTML")
        press(browser, "m+")
        until(browser, f"$('.leaflet-control-scale').outerHTML != {json.dumps(scale)}")
    resize(browser, 1400, 800)
