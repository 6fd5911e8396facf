"""The live view of each simulated rig, in a real browser."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from prismd.cli.shipped import copy_config, shipped_config
from prismd.sim.flight import Flight, SimFlight
from tests.support import PRISMD, free_port, prismd, save_flight

QUIET = "background-networking component-update gpu quic sync"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["headless", "no-first-run", *(f"disable-{each}" for each in QUIET.split())]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, Service(driver)) as chrome:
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
    with subprocess.Popen([*PRISMD, *arguments], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert any("live view on" in line for line in daemon.stderr)
            if reload:
                browser.get(f"http://127.0.0.1:{port}")
            yield
        finally:
            daemon.terminate()
            daemon.communicate()


def own_ports(rig, folder):
    """A shipped config, moved off the default ports."""
    config, port = folder / "rig.toml", free_port()
    copy_config(shipped_config(rig, "sim-"), config)
    text = config.read_text().replace(":7450", f":{free_port()}")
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
            until(browser, "$('.chips')?.textContent == 'No frames'")
            prismd("ctl", "arm", "--for", 120)
            until(browser, "$('#rig').textContent.includes('ARMED')")
        until(
            browser, f"$$('#sources figcaption b').map(b => b.textContent) == '{','.join(titles)}'"
        )
        until(browser, "window.first = $('#sources img').naturalWidth && $('#sources img').src")
        until(browser, "$('#sources img').src != window.first")
        until(browser, "$('#sources rect')")
        browser.execute_script("arguments[0].click()", until(browser, "$('#detections button')"))
        until(
            browser,
            "$('#detail img')?.naturalWidth && $('#detail dl').textContent.includes('score')",
        )
        if rig == "pushbroom":
            until(browser, "$('#detail canvas') && !$('#ground').hidden")


def test_a_stopped_replay_is_stale_the_page_reconnects_and_labels_stay_text(browser, tmp_path):
    scene = SimFlight(samples=100, bands=40, noise=0.002, target_every_lines=30)
    header, target = save_flight(tmp_path, Flight(scene), 3_000)
    label, port = "<img src=x onerror=window.hacked=1>", free_port()
    target = target.rename(tmp_path / f"{label}.csv")
    replay = "replay", header, "--target", target, "--speed", "0.2", "--view-port", str(port)
    with watching(browser, port, *replay, "--out", tmp_path):
        browser.execute_script("arguments[0].click()", until(browser, "$('#detections button')"))
        assert until(browser, "$('#detail h2')?.textContent").endswith(label)
        assert until(browser, "$$('#detections img, h2 img').length == 0 && !window.hacked")
    until(browser, "!$('#stale').hidden && $('#link').textContent == 'Stale'")
    with watching(browser, port, *replay, "--out", tmp_path, reload=False):
        until(browser, "$('#stale').hidden && $('#detail').hidden && $('#detections button')")
