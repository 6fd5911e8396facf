"""All that a subscriber learns, in the order in which it learns it."""

import logging
from collections.abc import Callable, Iterable

from prismd import subscriber
from prismd.messages import Detection, Gap

Report = Detection | Gap | str
"""A text is a warning, such as of a lost camera or a silent daemon."""


def relay(detections: Iterable[Detection], send: Callable[[Report], None]) -> None:
    """Send a subscription's detections, and the gaps and warnings that it logs among them."""

    def overhear(record: logging.LogRecord) -> bool:
        about = next(iter(record.args or ()), None)
        send(about if isinstance(about, Gap) else record.getMessage())
        return True

    subscriber.log.addFilter(overhear)
    try:
        for detection in detections:
            send(detection)
    finally:
        subscriber.log.removeFilter(overhear)
