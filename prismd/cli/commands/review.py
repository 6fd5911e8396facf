import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, option
from prismd.errors import InputError


def command(
    results: Annotated[
        Path, argument("RESULTS", "The --out of `detect` or `replay`, or a rig's log.")
    ],
    port: Annotated[
        int, option("PORT", "Serve the page on this port.", "--view-port", "--port")
    ] = 7453,
    host: Annotated[
        str, option("ADDRESS", "0.0.0.0 lets a tablet in, with a token.")
    ] = "127.0.0.1",
) -> None:
    """Judge candidates in a browser. The ranks learn from it.

    Example: prismd review results
    """
    from prismd.settings import validated
    from prismd.survey.saved import SAVED
    from prismd.web.flight import FlightBoard
    from prismd.web.results import ResultsBoard
    from prismd.web.server import secret, serving
    from prismd.web.settings import LiveView

    if (results / SAVED).is_file():
        board: ResultsBoard | FlightBoard = ResultsBoard(results)
    elif (results / "candidates.csv").is_file():
        raise InputError(f"{results}: an earlier prismd made these; run `prismd detect` again")
    elif any(results.glob("detections*.jsonl")):
        board = FlightBoard(results)
    else:
        raise InputError(
            f"{results}: found no results of `prismd detect`, and no log of detections"
        )
    token = None if host.startswith("127.") else results / ".view.token"
    settings = validated(LiveView, {"host": host, "port": port, "token_file": token})
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    with board.following(), serving(settings, board) as address, suppress(KeyboardInterrupt):
        address += f"/?token={secret(token)}" if token else ""
        print(f"Open {address}; verdicts go to {board.path}. Ctrl-C ends it.", flush=True)
        while True:  # signal.pause() would miss a signal that a request's thread takes
            time.sleep(0.2)
