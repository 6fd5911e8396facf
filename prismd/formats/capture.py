"""How a cube was taken, from wherever its maker writes that down."""

import re
from datetime import UTC, datetime
from pathlib import Path

from prismd.messages import Optics

MAX_SETTINGS_BYTES = 1 << 20


def optics_of(fields: dict[str, str], path: Path | None = None) -> Optics:
    """Exposure and gain from an ENVI header, or from Headwall's `settings.txt` beside it."""
    settings = ""
    if path and (beside := path.with_name("settings.txt")).is_file():
        with beside.open(encoding="utf-8-sig", errors="replace") as file:
            settings = file.read(MAX_SETTINGS_BYTES)
    shutter_unit = 1 if "micro" in fields.get("shutter units", "") else 1000
    stated = [
        (_number(fields.get("shutter")), shutter_unit),  # Resonon
        (_number(fields.get("tint")), 1000),  # Specim
        (_number(fields.get("description"), r"Integration time *="), 1),  # HySpex
        (_number(fields.get(";exposure (ms)")), 1000),  # Headwall
        (_number(settings, r"Exposure \(ms\) *="), 1000),
    ]
    exposure_us = next((value * unit for value, unit in stated if value), None)
    gain_db = _number(fields.get("gain")) if "shutter" in fields else None
    return Optics(exposure_us=exposure_us, gain_db=gain_db)


def focal_length_px(fields: dict[str, str]) -> float | None:
    """From the lens, pixel pitch and binning in a Headwall header."""
    lens_mm = _number(fields.get(";lens efl (mm)"))
    pitch_um = _number(fields.get(";array pixel pitch (um)"))
    if not lens_mm or not pitch_um:
        return None
    for key in ";col binning", ";post col binning":
        pitch_um *= _number(fields.get(key)) or 1
    return 1000 * lens_mm / pitch_um


def start_of(fields: dict[str, str]) -> tuple[float, float] | None:
    """When the first line was taken, in UTC seconds since 1970, and how far off that may be."""
    text = fields.get("acquisition time", "")
    date = fields.get("acquisition date", "")  # Specim, which names the order of its parts
    date = re.sub(r"(?i)(.*dd-mm-yyyy.*?)(\d\d)-(\d\d)-(\d{4})", r"\4-\3-\2", date)
    day = re.search(r"\d{4}-\d\d-\d\d", date)
    stated = f"{fields.get('gps start time')} {fields.get('start time')}"  # the receiver's first
    if day and (clock := re.search(r"UTC TIME: *([\d:.]+)", stated)):
        text = f"{day[0]}T{clock[1]}"
    try:
        start = datetime.fromisoformat(text)
    except ValueError:
        return None
    decimals = re.search(r":\d\d(?:\.(\d+))?(?!.*:\d\d\.)", text)
    if not decimals:
        return None
    return start.replace(tzinfo=start.tzinfo or UTC).timestamp(), 10.0 ** -len(decimals[1] or "")


def _number(text: str | None, after: str = "^") -> float | None:
    found = re.search(after + r" *(\d{1,12}(?:[.,]\d+)?)", text or "")
    return float(found[1].replace(",", ".")) if found else None
