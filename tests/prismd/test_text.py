"""Text of any size and in any encoding."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from prismd import wire
from prismd.errors import InputError
from prismd.formats.places import write_gpx
from prismd.messages import Gap
from prismd.settings import read_toml
from prismd.sim.flight import Flight, SimFlight
from tests.support import prismd, save_flight

ANY_TEXT = st.text(st.characters(exclude_categories=()))


def test_an_endless_config_or_area_is_refused(tmp_path):
    with pytest.raises(InputError, match="over 4 MB"):
        read_toml(Path("/dev/zero"))
    header, _ = save_flight(tmp_path, Flight(SimFlight(samples=20, bands=8)), 20)
    done = prismd("detect", header, "--area", "/dev/zero", "--out", tmp_path / "out", status=2)
    assert "/dev/zero" in done.stderr


@given(ANY_TEXT)
@example("a\uffff\ufffe\udce9\r")
def test_any_label_makes_a_readable_gpx(tmp_path, label):
    write_gpx(
        tmp_path / "a.gpx", [{"lon": 1, "lat": 2, "name": label, "desc": label, "colour": "Red"}]
    )
    assert len(ElementTree.parse(tmp_path / "a.gpx").getroot()) == 1


@given(ANY_TEXT)
def test_a_message_may_name_a_file_in_any_encoding(text):
    gap = Gap.of("cam", 0, 0, 0, os.fsdecode(b"caf\xe9") + text)
    assert wire.decode(wire.encode(gap)).detail.startswith("café")


def test_detect_works_in_an_ascii_locale(tmp_path):
    header, target = save_flight(tmp_path, Flight(SimFlight(samples=100, bands=40)), 200)
    target, out = target.rename(tmp_path / "café.csv"), tmp_path / "résultats"
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    prismd("detect", header, "--target", target, "--out", out, env=locale)
    assert json.loads((out / "detections.jsonl").read_bytes().splitlines()[0])["label"] == "café"


def test_detect_takes_latin_1_names_for_cubes_targets_and_results(tmp_path):
    (folder := tmp_path / (name := os.fsdecode(b"caf\xe9"))).mkdir()
    header, target = save_flight(folder, Flight(SimFlight(samples=100, bands=40)), 200)
    with header.open("a") as file:
        file.write("map info = {UTM, 1, 1, 500000, 5000000, 1, 1, 32, North, WGS-84}\n")
    header, _, target = (
        each.rename(each.with_stem(name)) for each in (header, header.with_suffix(".img"), target)
    )
    prismd("detect", header, "--target", target, "--out", folder / "out")
    found = json.loads((folder / "out/detections.jsonl").read_bytes().splitlines()[0])
    assert (found["source"], found["label"], "lon" in found) == ("café", "café", True)
