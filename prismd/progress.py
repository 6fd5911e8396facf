"""Progress on standard error, for work that turns out to be long."""

import os
import sys
from typing import Any

from tqdm import tqdm


def progress(title: str, total: int | None, unit: str = "line", over: Any = None) -> "tqdm[Any]":
    """A bar that appears after a second on a terminal, and every ten seconds in a log."""
    terminal = sys.stderr.isatty()
    delay, interval = (1, 0.2) if terminal else (10, 10)
    journal = not terminal and "JOURNAL_STREAM" in os.environ  # it would garble the next line there
    return tqdm(
        over,
        desc=title,
        total=total,
        unit=unit,
        delay=delay,
        mininterval=interval,
        leave=False,
        disable=journal,
    )
