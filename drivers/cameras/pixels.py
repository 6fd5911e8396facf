"""GenICam pixel formats, from a buffer's bytes to an array."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from prismd.drivers.device import DeviceError
from prismd.messages import Array

NAME = re.compile(
    r"(?:(?P<polarised>Polarized?(?:Mono)?)|Mono|Bayer(?P<bayer>RG|GR|GB|BG)(?:Polarized)?)"
    r"(?P<bits>8|10|12|14|16)(?P<packing>p|Packed)?"
)
COLOUR_NAME = re.compile(r"(?P<order>(?:RGB|BGR)[aA]?)(?P<bits>8|10|12|14|16)(?:Packed)?")
BAYER = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}
PACKINGS = {
    "12p": (3, {0: 0xFFF, 4: 0xFFF << 16}),
    "10p": (5, {6 * pixel: 0x3FF << 16 * pixel for pixel in range(4)}),
    "12Packed": (3, {4: 0x0FFF_0FF0, -8: 0xF}),
    "10Packed": (3, {2: 0x03FC_03FC, -8: 0x3, 4: 0x3 << 16}),
}
"""The bytes in a group of pixels, and the left shifts and masks that spread it over 16-bit places.

`p` is one stream of bits, lowest first. `Packed` is GigE Vision's two pixels in three bytes, whose
middle byte has the low bits of both.
"""
GROUPS_AT_ONCE = 32_768
"""So that the work stays in the cache."""


@dataclass(frozen=True)
class PixelFormat:
    bits: int
    packing: str = ""
    """Empty, or a key of `PACKINGS`."""
    polarised: bool = False
    bayer: str = ""
    channels: str = ""
    """The colours that each pixel holds, such as `BGRA`."""

    @classmethod
    def named(cls, name: str) -> "PixelFormat":
        if found := COLOUR_NAME.fullmatch(name):
            return cls(int(found["bits"]), channels=found["order"].upper())
        found = NAME.fullmatch(name)
        packing = found["bits"] + found["packing"] if found and found["packing"] else ""
        if not found or packing not in ("", *PACKINGS):
            raise DeviceError(
                f"the pixel format {name} is not supported; set pixel_format to a Mono, Bayer,"
                " RGB, BGR, Polarized or PolarizeMono one"
            )
        bayer = BAYER.get(found["bayer"], "")
        return cls(int(found["bits"]), packing, "Polarize" in name, bayer)

    @property
    def layouts(self) -> tuple[str, ...]:
        """Those that a camera's `layout` may be."""
        if self.polarised or self.channels:
            return ("mosaic",) if self.polarised else ("image",)
        return ("image", "mosaic") if self.bayer else ("image", "mosaic", "line")

    def decode(self, buffer: Array, rows: int, columns: int, padding: int = 0) -> Array | None:
        """A new array from bytes with `padding` after each row; None if they are too few."""
        columns *= len(self.channels) or 1
        plain = np.dtype("u1" if self.bits == 8 else "<u2")
        group, moves = PACKINGS.get(self.packing, (0, {}))
        stored = 8 * group // (group - 1) if group else 8 * plain.itemsize
        # Without padding, a packed row may end in the middle of a byte.
        runs, pixels = (rows, columns) if padding else (1, rows * columns)
        size = -(-pixels * stored // 8)
        if buffer.size < runs * (size + padding) - padding:
            return None
        data = np.ndarray((runs, size), np.uint8, buffer, strides=(size + padding, 1))
        if not group:
            return data.copy().view(plain).reshape(rows, columns)
        if size % group:
            data = np.pad(data, ((0, 0), (0, -size % group)))
        spread = _spread(data.ravel(), group, moves).view(plain)
        return spread.reshape(runs, -1)[:, :pixels].reshape(rows, columns)

    def colour_planes(self, decoded: Array) -> Array:
        """(3, rows, columns) of red, green and blue. A Bayer pattern is interpolated bilinearly."""
        if self.bayer:
            decoded = cv2.cvtColor(decoded, getattr(cv2, f"COLOR_Bayer{self.bayer}2RGB"))
        order = self.channels or "RGB"
        pixels = decoded.reshape(len(decoded), -1, len(order))
        return np.stack([pixels[..., order.index(colour)] for colour in "RGB"])


def _spread(data: Array, group: int, moves: dict[int, int]) -> Array:
    """A word for each group of bytes, with a pixel in each 16 bits of it."""
    out = np.zeros(len(data) // group, f"<u{2 * (group - 1)}")
    scratch = np.empty(group * GROUPS_AT_ONCE + out.itemsize, np.uint8)  # words overlap the next
    for start in range(0, len(out), GROUPS_AT_ONCE):
        part = out[start : start + GROUPS_AT_ONCE]
        scratch[: group * len(part)] = data[group * start : group * (start + len(part))]
        words = np.ndarray(len(part), out.dtype, scratch, strides=(group,)).copy()
        for shift, mask in moves.items():
            moved = words << shift if shift >= 0 else words >> -shift
            part |= np.bitwise_and(moved, mask, out=moved)
    return out
