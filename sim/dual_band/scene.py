"""The `street` scene: optics and false targets before a simulated dual-band rig."""

from typing import Annotated

from pydantic import Field

from prismd.messages import Array
from prismd.sim.dual_band.block import CELL_PX, AcquisitionBlock
from prismd.sim.dual_band.returns import BANDS_NM
from prismd.sim.scene import Scene, Shot


class Street(Scene):
    """For two cameras: the first sees 808 nm and the second 905 nm. Give both the same table."""

    kind: str = "street"
    seed: int = Field(0, ge=0)
    size_px: int = Field(832, ge=CELL_PX, le=2_000)
    objects: int = Field(7, ge=0)
    ranges_m: tuple[Annotated[float, Field(ge=100, le=5_000)], ...] = Field(
        (300, 1_000, 2_100, 100, 600, 1_600), min_length=1
    )
    """The rig turns to a new street at each of these in turn."""
    pulses: int = Field(100, ge=1)
    """How long it stays on each."""

    def build(self) -> "StreetView":
        return StreetView(self)

    def block(self, turn: int) -> AcquisitionBlock:
        range_m = self.ranges_m[turn % len(self.ranges_m)]
        return AcquisitionBlock(self.seed + turn, range_m, self.size_px, self.objects)


class StreetView:
    def __init__(self, street: Street) -> None:
        self._street, self._block, self._pulse = street, street.block(0), -1

    def render(self, shot: Shot) -> Array:
        band = min(shot.camera, 1)
        if lit := BANDS_NM[band] in shot.lasers_nm:
            self._pulse += 1
            if self._pulse and not self._pulse % self._street.pulses:
                self._block = self._street.block(self._pulse // self._street.pulses)
        image = self._block.image(band, lit, max(self._pulse, 0))
        return image if shot.bits == 8 else image * ((2**shot.bits - 1) / 255)

    def range_m(self, shot: Shot) -> float:
        return self._block.range_m
