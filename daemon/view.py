"""The page of a running daemon."""

import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from prismd.daemon.control import requests
from prismd.daemon.state import DaemonState
from prismd.errors import InputError
from prismd.web.server import secret, serving
from prismd.web.settings import LiveView
from prismd.web.watcher import Watcher

log = logging.getLogger(__name__)

KEY = "operator.key"


def open_view(
    state: DaemonState, stack: ExitStack, order: Callable[[requests.Set], Any] | None
) -> Watcher:
    """Without a way to `order` changes it is a replay's, which takes no verdicts."""
    settings, folder, key = state.rig.view, None, None

    def teach(source: str, examples: object) -> None:
        if order and any(
            s.kind == "spectral" for s in getattr(state.rig.sources.get(source), "stages", ())
        ):
            order(requests.Set({"examples": examples}, source=source, stage="spectral"))

    if order:
        with suppress(OSError, InputError):  # the log reports a folder that can't be written
            key, folder = secret(state.place.log / KEY), state.place.log
    watcher = Watcher(state.status, folder, teach)
    stack.enter_context(watcher.following())
    state.dispatcher.sinks.append(watcher)
    for pipeline in state.pipelines.values():
        pipeline.taps["raw"].append(watcher.screens.note_raw)
    try:
        address = stack.enter_context(serving(settings, watcher, key))
    except InputError as error:
        if settings != LiveView():
            raise
        log.warning("%s; running without it", error)
        return watcher
    state.operator_address = key and f"{address}/#key={key}"
    hint = f" (other hosts add /?token= and the text of {settings.token_file})"
    log.info("live view on %s%s", address, hint if settings.token_file else "")
    return watcher


def linger(watcher: Watcher) -> None:
    """Keep a finished replay's page: until Ctrl-C at a terminal, or else while it is open."""
    watcher.finished = True
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    if sys.stdin.isatty() or watcher.is_open:
        log.info("the replay has ended, and its page stays; Ctrl-C closes it")
    with suppress(KeyboardInterrupt):
        while sys.stdin.isatty() or watcher.is_open:
            time.sleep(0.2)
