"""The help, the flags that commands share, and the demo."""

import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from prismd.cli import demo
from prismd.cli.group import JOBS
from prismd.cli.main import group
from prismd.cli.shipped import shipped_config
from prismd.errors import InputError
from tests.support import free_port, prismd

APP = group("prismd.cli.commands")
CLI = typer.main.get_command(APP)


def paths(command=CLI, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


def parsed(line):
    command, words = CLI, line.split()
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("prismd", words).params


def test_the_help_lists_each_command_once_under_its_job():
    text = prismd("--help").stdout
    assert sorted(re.findall(r"(?m)^  ([a-z][a-z-]+)  ", text)) == sorted(CLI.commands)
    assert all(f"\n{job}:\n" in text for job in JOBS)


def test_the_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "prismd", "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert not {"numpy", "numba", "pydantic", "zmq"} & {*loaded}


@pytest.mark.parametrize("path", [*paths()], ids=" ".join)
def test_each_help_has_an_example_on_one_line_that_parses(path):
    text = CliRunner().invoke(APP, [*path, "--help"]).stdout
    (example,) = re.findall(r"Example: prismd (.*)\n\n", text)
    assert example.startswith(" ".join(path))
    parsed(re.sub(r'".*"', "text", example.partition("|")[0]))


@pytest.mark.parametrize(
    ("start", "new", "old"),
    [
        ("eval cube.hdr", "--box 1,2,3,4", "--region 1 2 3 4"),
        ("pairs ratio a.mcap", "--box 1,2,3,4", "--region 1 2 3 4"),
        ("prior a.mcap --out a.csv", "--box 1,2,3,4", "--box 1 2 3 4"),
        ("spectrum cube.hdr", "--box 1,2,3,4 --pixel 5,6", "--box 1 2 3 4 --pixel 5 6"),
        ("stokes --out a", "--offset 1,0 7.png", "--offset 1 0 7.png"),
        ("info a.asd", "--out a.csv", "--csv a.csv"),
        ("detect a.png --out a", "--device cpu", "--provider cpu"),
        ("calibrate-camera a --out a.npz", "--points 6", "--steps 6"),
    ],
)
def test_another_spelling_means_the_same(start, new, old):
    assert parsed(f"{start} {new}") == parsed(f"{start} {old}")


def test_a_box_is_four_whole_numbers():
    assert parsed("eval cube.hdr --box 1,2.5,3,4")["region"] == (1, 2, 3, 4)
    with pytest.raises(InputError, match="--box takes the numbers X0,Y0,X1,Y1"):
        parsed("eval cube.hdr --box 1,2,3")


def test_a_simulation_needs_one_folder(tmp_path):
    small = "--train", 0, "--val", 1, "--test", 0
    prismd("simulate-road", "--out", tmp_path, *small)
    assert (tmp_path / "data.yaml").exists()
    for folders in (), ("a", "--out", "b"):
        assert "one folder" in prismd("simulate-road", *folders, status=2, cwd=tmp_path).stderr


def test_the_demo_prints_readable_lines_and_says_what_to_open(tmp_path, monkeypatch, capsys):
    config, picture = shipped_config("pushbroom", "sim-"), tmp_path / "demo.png"
    rig = demo.load_rig(config)
    own = {
        "publish": rig.publish.model_copy(update={"endpoint": f"ipc://{tmp_path}/detections"}),
        "view": rig.view.model_copy(update={"port": free_port()}),
        "metrics": rig.metrics.model_copy(update={"enabled": False}),
    }
    monkeypatch.setattr(demo, "load_rig", lambda _: rig.model_copy(update=own))
    monkeypatch.setattr(demo.Daemon, "stop_on_signals", lambda _: None)
    demo.run_demo(config, 4, picture)
    lines = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r" +\d  sim-green-plastic  score \S+  x .* y .* lat .* lon .*", lines[1])
    assert lines[-1] == f"Open {picture} to see them."
    assert picture.exists()
