"""Reports to an MQTT broker, each at least once."""

import logging
import re
import sys
from collections.abc import Iterable
from queue import Queue
from threading import Semaphore
from typing import Any
from urllib.parse import unquote, urlsplit

from prismd import wire
from prismd.errors import InputError, explain
from prismd.extras import needing
from prismd.forward.reports import Report, relay
from prismd.messages import Detection

log = logging.getLogger(__name__)

PORTS = {"mqtt": 1883, "mqtts": 8883}
UNCONFIRMED = 100
"""With so many on their way, the rest wait in the daemon's log."""


def forward(detections: Iterable[Detection], url: str) -> None:
    """Until interrupted. A broker that is absent is waited for."""
    outcomes: Queue[Any] = Queue()
    (client, prefix), room = _client(url), Semaphore(UNCONFIRMED)
    broker, said = f"the broker at {client.host}:{client.port}", ""

    def say(text: str) -> None:
        nonlocal said
        if said != (said := text):
            log.warning("%s %s", broker, text)

    def connected(client: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        outcomes.put(reason)
        say(f"answers: {reason}")

    def send(report: Report) -> None:
        room.acquire()
        if isinstance(report, str):
            client.publish(f"{prefix}/warning", report, qos=1)
        else:
            topic = re.sub(r"[+#\0-\x1f]", "_", wire.topic(report).decode())
            client.publish(f"{prefix}/{topic}", wire.to_json(report), qos=1)

    client.on_connect, client.on_publish = connected, lambda *_: room.release()
    client.on_connect_fail = lambda *_: say(f"is awaited: {explain(sys.exception() or OSError())}")
    client.on_disconnect = lambda *_: say("has hung up; trying again")
    client.loop_start()
    if (reason := outcomes.get()).is_failure:
        raise InputError(f"{broker} refuses: {reason}; check the user and password")
    relay(detections, send)


def _client(url: str) -> tuple[Any, str]:
    """A client that is ready to start, and the first part of its topics."""
    with needing("mqtt", "--mqtt"):
        from paho.mqtt import client as paho
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)  # type: ignore[attr-defined]
    try:
        parts = urlsplit(url)
        usual, prefix = PORTS[parts.scheme], unquote(parts.path).strip("/") or "prismd"
        client.connect_async(parts.hostname or "", parts.port or usual, keepalive=10)
        if re.search("[+#]", url.rpartition("@")[2] + prefix):
            raise ValueError
    except (KeyError, ValueError):  # the URL is not shown, since it may hold a password
        raise InputError("--mqtt takes mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC]") from None
    if parts.username:
        client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
    if parts.scheme == "mqtts":
        client.tls_set()
    client.reconnect_delay_set(1, 4)
    return client, prefix
