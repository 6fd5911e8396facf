from pathlib import Path
from typing import Annotated

from prismd.cli.options import option
from prismd.errors import InputError


def command(
    producer: Annotated[
        list[Path] | None,
        option(
            "FILE.cti",
            "A GenTL producer; repeat for several. By default, those in GENICAM_GENTL64_PATH.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
) -> None:
    """List the cameras and serial ports, as a config names them.

    Nothing is sent to any port.

    Example: prismd devices
    """
    from serial.tools.list_ports import comports

    from prismd.drivers.cameras import gentl

    print("Cameras")
    files = producer or gentl.installed_producers()
    if not files:
        print(f"  {gentl.NO_PRODUCER}")
    for file in files:  # one at a time, so that a broken one hides no other
        try:
            with gentl.harvest([file]) as harvester:
                cameras = harvester.device_info_list
                lines = [f'serial = "{c.serial_number}"  # {c.vendor} {c.model}' for c in cameras]
            print(f'  producer = "{file}"', *lines or ["none"], sep="\n    ")
        except InputError as error:
            print(f"  {error}")
    print("Serial ports")
    # These names stay the same when adapters are plugged in in another order.
    lasting = {str(link.resolve()): link for link in Path("/dev/serial/by-id").glob("*")}
    ports = sorted(comports())
    for port in ports:
        about = "" if port.description == "n/a" else f"  # {port.description}"
        print(f'  port = "{lasting.get(port.device, port.device)}"{about}')
    if not ports:
        print("  none")
