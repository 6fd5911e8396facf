from itertools import islice
from typing import Annotated

import typer

from prismd.cli.options import Keys


def command(
    endpoint: Annotated[str | None, typer.Argument(help="By default, the local daemon.")] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop after this many.")
    ] = None,
    since: Annotated[
        int | None, typer.Option(metavar="SEQ", min=0, help="Start from this logged detection.")
    ] = None,
    keys: Keys = None,
) -> None:
    """Print detections, one JSON object a line. Gaps go to standard error.

    Example: prismd listen tcp://127.0.0.1:7450 --count 10
    """
    from prismd import bus, wire
    from prismd.subscriber import subscribe

    detections = subscribe(endpoint or bus.DEFAULT_ENDPOINT, since=since, keys=keys)
    for detection in islice(detections, count):
        print(wire.to_json(detection).decode(), flush=True)
