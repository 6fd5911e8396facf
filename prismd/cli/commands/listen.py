from itertools import islice
from typing import Annotated

from prismd.cli.options import Endpoint, Keys, Since, option


def command(
    endpoint: Endpoint = None,
    count: Annotated[int | None, option("N", "Stop after this many.", min=0)] = None,
    since: Since = None,
    keys: Keys = None,
) -> None:
    """Print detections, one JSON object a line.

    Gaps go to standard error.

    Example: prismd listen tcp://127.0.0.1:7450 --count 10
    """
    from prismd import bus, wire
    from prismd.subscriber import subscribe

    detections = subscribe(endpoint or bus.DEFAULT_ENDPOINT, since=since, keys=keys)
    for detection in islice(detections, count):
        print(wire.to_json(detection).decode(), flush=True)
