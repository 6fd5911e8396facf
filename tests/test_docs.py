"""The manual's commands and examples work as written."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from prismd.cli.main import group
from prismd.cli.shipped import FOLDER
from prismd.daemon.config import Rig
from prismd.daemon.reference import reference
from prismd.errors import InputError
from prismd.settings import validated
from prismd.sim.flight import Flight, SimFlight
from tests.support import blocks, commands, free_port, prismd, save_flight

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CLI = typer.main.get_command(group("prismd.cli.commands"))


def parse(arguments):
    command = CLI
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("prismd", arguments)


def leaves(command):
    inner = getattr(command, "commands", None)
    return [leaf for each in inner.values() for leaf in leaves(each)] if inner else [command]


def test_every_command_has_an_example_that_it_accepts():
    for command in leaves(CLI):
        examples = list(commands(command.help))
        assert examples, command.name
        for example in examples:
            parse(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_has_real_commands_keys_and_links(page):
    for arguments in commands("".join(blocks(page, "sh"))):
        parse(arguments)
    for block in blocks(page, "toml") if page.name != "architecture.md" else []:
        try:
            validated(Rig, tomllib.loads(block))
        except InputError as error:  # a fragment lacks tables and files, but names no wrong one
            assert not re.search("unknown (key|kind)", str(error)), block
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?(.*?)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("index", [0, 1], ids=["prismd", "pyzmq"])
def test_the_subscribers_in_the_manual_hear_a_detection(tmp_path, index):
    address = f"127.0.0.1:{free_port()}"
    example = blocks("docs/subscribing.md", "python")[index].replace("127.0.0.1:7450", address)
    header, target = save_flight(tmp_path, Flight(SimFlight(samples=100, bands=40)), 300)
    with subprocess.Popen([sys.executable, "-uc", example], stdout=subprocess.PIPE) as subscriber:
        try:
            publish = "--publish", f"tcp://{address}", "--wait-for", 1
            prismd("replay", header, "--target", target, "--speed", "max", *publish)
            assert b"plastic" in subscriber.stdout.readline()
        finally:
            subscriber.kill()


def test_the_architecture_page_names_real_files():
    text = (ROOT / "docs/architecture.md").read_text()
    for name in re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", text):
        assert (ROOT / name).exists(), name


@pytest.mark.parametrize("rig", sorted(path.stem for path in FOLDER.glob("sim-*.toml")))
def test_init_writes_a_rig_that_is_complete_and_overwrites_nothing(tmp_path, rig):
    prismd("init", rig, cwd=tmp_path)
    prismd("check", "rig.toml", cwd=tmp_path)
    assert "exists" in prismd("init", rig, cwd=tmp_path, status=2).stderr


def test_the_config_reference_is_current():
    assert (ROOT / "docs/config.md").read_text() == reference()
