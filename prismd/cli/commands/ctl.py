import getpass
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prismd.cli.group import app
from prismd.cli.options import Keys, Source, argument, option
from prismd.daemon.control import requests
from prismd.errors import InputError

if TYPE_CHECKING:
    from prismd.daemon.control.client import Client

command = app("Control a running daemon.\n\nExample: prismd ctl status")
record = app("Start or stop a recording.\n\nExample: prismd ctl record start")
command.add_typer(record, name="record")

Which = Annotated[
    str | None,
    option(
        "NAME|ENDPOINT",
        "One of several daemons here, or the control endpoint of a remote one.",
        "--daemon",
    ),
]


@command.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    daemon: Which = None,
    keys: Keys = None,
) -> None:
    """Show rates, latency, losses, disk and lasers.

    It exits with 0 once the daemon is ready.

    Example: prismd ctl status --json
    """
    from prismd.daemon import instance
    from prismd.daemon.control.client import find
    from prismd.daemon.control.status_text import status_text

    found = find(daemon, keys)
    answer = (found.get(instance.DEFAULT_NAME) or _one(daemon, keys)).ask(requests.Status())
    print(json.dumps(answer, indent=2) if as_json else status_text(answer))
    if others := [name for name in found if name != answer["name"] and len(found) > 1]:
        typer.echo(f"also running (see --daemon): {', '.join(others)}", err=True)
    raise typer.Exit(0 if answer["ready"] else 1)


@command.command()
def arm(
    seconds: Annotated[float, option("SECONDS", "For how long.", "--for")],
    daemon: Which = None,
    keys: Keys = None,
) -> None:
    """Let the lasers fire, for a limited time. They are not eye-safe.

    Example: prismd ctl arm --for 60
    """
    client = _one(daemon, keys)
    answer = client.ask(requests.Arm(seconds, client.ask(requests.Status())["uptime_s"]))
    print(f"ARMED for {answer['remaining_s']:.0f} s; `prismd ctl disarm` ends it")


@command.command()
def disarm(daemon: Which = None, keys: Keys = None) -> None:
    """Stop the lasers: of every daemon on this machine, unless one is named.

    Example: prismd ctl disarm
    """
    from concurrent.futures import ThreadPoolExecutor

    from prismd.daemon.control.client import find

    clients = find(daemon, keys).values()
    with ThreadPoolExecutor(len(clients)) as threads:  # one that hangs must not delay the others
        answers = [threads.submit(client.ask, requests.Disarm()) for client in clients]
    for answer in answers:
        answer.result()
    print("disarmed")


@command.command("set")
def change(
    pairs: Annotated[
        list[str],
        argument(
            "KEY=VALUE...", "As in the config. Commas separate files, and `none` unsets a key."
        ),
    ],
    source: Source = None,
    stage: Annotated[str | None, option("KIND|INDEX", "Needed if several have these keys.")] = None,
    daemon: Which = None,
    keys: Keys = None,
) -> None:
    """Change a stage's settings or the exposure until the daemon stops.

    Files are sent from here.

    Example: prismd ctl set targets=mine.csv,shell.csv false_alarm_rate=1e-5
    """
    from prismd.settings import with_leaves

    request = requests.Set({}, source=source, stage=stage)
    sent = partial(_sent, files=request.files)
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"write a setting as KEY=VALUE, not {pair!r}")
        request.values[key.strip().replace("-", "_")] = with_leaves(_value(text.strip()), sent)
    if sum(map(len, request.files.values())) > requests.MAX_BYTES // 2:
        raise InputError(f"files of over {requests.MAX_BYTES >> 21} MB need a restart to be used")
    answer = _one(daemon, keys).ask(request)
    tops = dict.fromkeys(key.split(".")[0] for key in request.values)
    now = ", ".join(f"{key} = {json.dumps(answer['settings'][key])}" for key in tops)
    print(f"{answer['source']}: {now}" + ("" if answer["applied"] else " from the next frame on"))


@command.command()
def verdict(
    seq: Annotated[int, argument("SEQ", "A detection's number.")],
    verdict: Annotated[str, argument("true|false|unsure", "What it is.")],
    note: Annotated[str, option("TEXT", "To keep with it.")] = "",
    daemon: Which = None,
    keys: Keys = None,
) -> None:
    """Judge a detection. A spectral stage learns from it.

    Example: prismd ctl verdict 17 false --note "a bottle"
    """
    said = _one(daemon, keys).ask(requests.Verdict(seq, verdict, note, getpass.getuser()))
    print(f"{said['name']}: {said['verdict']}")


@command.command()
def view(daemon: Which = None, keys: Keys = None) -> None:
    """Print the live page's address with the operator's key, which allows verdicts.

    Example: prismd ctl view
    """
    print(_one(daemon, keys).ask(requests.View())["address"])


@record.command()
def start(
    path: Annotated[Path | None, argument("[DIR|FILE.mcap]", "By default, the config's.")] = None,
    daemon: Which = None,
    keys: Keys = None,
) -> None:
    """Start recording. The stages start afresh, so that replay can repeat them.

    Example: prismd ctl record start flight.mcap
    """
    client = _one(daemon, keys)
    where = str(path.absolute() if client.is_local else path) if path else None
    print(f"recording to {client.ask(requests.StartRecording(where))['path']}")


@record.command()
def stop(daemon: Which = None, keys: Keys = None) -> None:
    """Stop recording.

    Example: prismd ctl record stop
    """
    answer = _one(daemon, keys).ask(requests.StopRecording())
    if answer["error"]:
        raise InputError(answer["error"])
    print(f"recorded {answer['bytes'] / 1e6:,.1f} MB, ending in {answer['path']}")


def _one(name: str | None, keys: Path | None) -> "Client":
    from prismd.daemon.control.client import find

    found = find(name, keys)
    if len(found) > 1:
        raise InputError(f"several daemons are running; add --daemon {' or '.join(sorted(found))}")
    return next(iter(found.values()))


def _value(text: str, in_list: bool = False) -> Any:
    """TOML, but text needs no quotes and a list no brackets."""
    import tomllib

    try:
        return None if text.lower() == "none" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        listed = not text or "," in text or text.startswith("[")
        if in_list or not listed or Path(text).is_file():
            return text
        items = (each.strip() for each in text.strip("[]").split(","))
        return [_value(each, in_list=True) for each in items if each]


def _sent(value: Any, files: dict[str, bytes]) -> Any:
    """The value, or what stands for the file that it names, which goes into `files`."""
    if isinstance(value, str) and {*"./"} & {*value} and Path(value).expanduser().is_file():
        from prismd.daemon.recording.bundle import refer

        return refer(Path(value).expanduser(), files)
    return value
