"""A network with the shape of YOLOv8n, for any number of channels."""

from functools import partial

from torch import Tensor, nn

from prismd.training.yolo.blocks import SPPF, Bottleneck, C2f, Conv, Layer, Neck, Stem
from prismd.training.yolo.networks import Design

PARTS = ()

plain_mix = partial(C2f, unit=partial(Bottleneck, shortcut=False))


class Yolov8n(nn.Module):
    """Backbone and neck. `pool` ends the backbone; `mix` and `conv` make up the neck."""

    def __init__(
        self, design: Design, pool: Layer = SPPF, mix: Layer = plain_mix, conv: Layer = Conv
    ) -> None:
        super().__init__()
        w1, w2, w3, w4, w5 = map(design.scaled, (16, 32, 64, 128, 256))
        self.stem = Stem(design.channels, w1, 3, 2)
        self.p3 = nn.Sequential(Conv(w1, w2, 3, 2), C2f(w2, w2), Conv(w2, w3, 3, 2), C2f(w3, w3, 2))
        self.p4 = nn.Sequential(Conv(w3, w4, 3, 2), C2f(w4, w4, 2))
        self.p5 = nn.Sequential(Conv(w4, w5, 3, 2), C2f(w5, w5), pool(w5))
        self.neck = Neck((w3, w4, w5), mix, conv)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.after_stem(self.stem(images))

    def after_stem(self, x: Tensor) -> list[Tensor]:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        return self.neck.forward([p3, p4, self.p5(p4)])


build = Yolov8n
