import os
import signal
from contextlib import suppress
from typing import Annotated

from prismd.cli.options import Endpoint, Keys, Since, option
from prismd.errors import InputError


def command(
    endpoint: Endpoint = None,
    mqtt: Annotated[str | None, option("URL", "As mqtt://HOST/TOPIC; or set PRISMD_MQTT.")] = None,
    mavlink: Annotated[
        str | None, option("PORT", "A serial port, udp:HOST:PORT or tcp:HOST:PORT.")
    ] = None,
    rate: Annotated[float, option("HZ", "MAVLink: the most texts a second.")] = 0.5,
    baud: Annotated[int, option("N", "MAVLink: the serial port's speed.")] = 57_600,
    system: Annotated[int | None, option("ID", "MAVLink: the vehicle.", min=1, max=255)] = None,
    since: Since = None,
    keys: Keys = None,
) -> None:
    """Pass detections on over MQTT, or to the pilot by MAVLink.

    Gaps and warnings go too. It only reports, and sends no command to a vehicle.

    Example: prismd forward --mavlink udp:127.0.0.1:14550
    """
    from prismd import bus
    from prismd.subscriber import subscribe

    mqtt = mqtt if mqtt or mavlink else os.environ.get("PRISMD_MQTT")
    if bool(mqtt) == bool(mavlink):
        raise InputError("give --mqtt or --mavlink; for both, run the command twice")
    if not 0 < rate <= 50:
        raise InputError(f"--rate must be above 0 and at most 50, not {rate:g}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        detections = subscribe(endpoint or bus.DEFAULT_ENDPOINT, since=since, keys=keys)
        if mqtt:
            from prismd.forward.mqtt import forward as to_broker

            to_broker(detections, mqtt)
        elif mavlink:
            from prismd.forward.mavlink import forward as to_pilot

            to_pilot(detections, mavlink, baud, rate, system)
