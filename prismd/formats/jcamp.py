"""JCAMP-DX spectra whose numbers are written out plainly."""

import re
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.messages import Array


def read_jcamp(path: Path, text: str) -> dict[str, tuple[Array, Array]]:
    """Each block's wavelengths and values by its title, without darks and white references."""
    blocks = {}
    for number, block in enumerate(re.split(r"(?m)^(?=##TITLE)", re.sub(r"\$\$.*", "", text))):
        found = re.findall(r"(?ms)^##([^=\n]*)=(.*?)(?=^##|\Z)", block)
        labels = {re.sub(r"[ _/-]", "", key).upper(): value.strip() for key, value in found}
        if "XYPOINTS" in labels or "XYDATA" in labels:
            title = labels.get("TITLE", "").partition("\n")[0]
            try:
                blocks[f"{title} {number}" if title in blocks else title] = _spectrum(labels)
            except (ValueError, KeyError) as error:
                why = error if isinstance(error, InputError) else "it is compressed or damaged"
                raise InputError(f"{path}: JCAMP-DX: {why}; export reflectance as CSV") from None
    if not blocks:
        raise InputError(f"{path}: this JCAMP-DX file has no XYPOINTS or XYDATA")
    samples = {t: each for t, each in blocks.items() if not re.match(r"(?i)(dark|reference)\b", t)}
    return samples or blocks


def _spectrum(labels: dict[str, str]) -> tuple[Array, Array]:
    form, *lines = (labels.get("XYPOINTS") or labels["XYDATA"]).splitlines()
    rows = [re.sub(r"[,;]|(?<=\d)(?=[-+])", " ", line).split() for line in lines]
    if "++" in form:  # each row is an X, then evenly spaced Ys
        y = np.concatenate([np.array(row, float)[1:] for row in rows])
        x = np.linspace(float(labels["FIRSTX"]), float(labels["LASTX"]), len(y))
    else:
        x, y = np.array([cell for row in rows for cell in row], float).reshape(-1, 2).T
        x = x * float(labels.get("XFACTOR", 1))
    if len(y) != float(labels.get("NPOINTS", len(y))):
        raise InputError(f"it has {len(y)} of its {labels['NPOINTS']} points")
    x_unit, y_unit = (labels.get(key, "").lower() for key in ("XUNITS", "YUNITS"))
    if re.search("absorb|kubelka|log", y_unit) or not re.search("meter|metre|nm|cm|^$", x_unit):
        raise InputError(f"it holds {y_unit} against {x_unit}")
    y = y * float(labels.get("YFACTOR", 1)) / (100 if re.search("%|percent", y_unit) else 1)
    return 1e7 / np.where(x > 0, x, np.nan) if "cm" in x_unit else x, y
