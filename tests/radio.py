"""A slow link in front of a TCP endpoint, for one station."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace


@contextmanager
def radio(endpoint, bytes_per_s):
    """Has the station's `endpoint`, and counts the bytes `sent` to it."""

    def carry():
        rig = socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2])))
        with rig, server.accept()[0] as station, suppress(ConnectionError):
            while link.up:
                ready = select.select([rig, station], [], [], 0.05)[0]
                if station in ready:
                    rig.sendall(station.recv(4_096))
                if rig in ready and (data := rig.recv(100)):
                    time.sleep(len(data) / bytes_per_s)
                    station.sendall(data)
                    link.sent += len(data)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        server.settimeout(30)
        link = SimpleNamespace(
            endpoint=f"tcp://127.0.0.1:{server.getsockname()[1]}", sent=0, up=True
        )
        job = thread.submit(carry)
        try:
            yield link
        finally:
            link.up = False
        job.result()
