"""DB-MSAF: a YOLO11n-style backbone for each plane, fused with channel attention at P3 to P5.

Without `attention` it is the paper's DB-Concat, and with one plane its single-band baseline.
"""

from functools import partial

import torch
from torch import Tensor, nn

from prismd.training.yolo.blocks import SPPF, Bottleneck, C2f, Conv, Neck, Stem
from prismd.training.yolo.networks import Design

PARTS = ("attention",)

slim = partial(Bottleneck, squeeze=0.5)


class C3k(nn.Module):
    """Two bottlenecks on half of the channels, beside the other half."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.deep = nn.Sequential(Conv(channels, half), Bottleneck(half), Bottleneck(half))
        self.shallow, self.leave = Conv(channels, half), Conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave.forward(torch.cat([self.deep(x), self.shallow(x)], 1))


class C2PSA(nn.Module):
    """Self-attention between all places, on half of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden = half = channels // 2
        self.heads = 2 if half >= 128 else 1
        self.enter, self.leave = Conv(channels, channels), Conv(channels, channels)
        self.project, self.merge = (Conv(half, n * half, activate=False) for n in (2, 1))
        self.position = Conv(half, half, 3, groups=half, activate=False)
        self.feed = nn.Sequential(Conv(half, 2 * half), Conv(2 * half, half, activate=False))

    def forward(self, x: Tensor) -> Tensor:
        kept, x = self.enter(x).split([self.hidden] * 2, 1)
        depth = self.hidden // self.heads
        projected = self.project(x).reshape(x.shape[0], self.heads, 2 * depth, -1)
        queries, keys, values = projected.split([depth // 2, depth // 2, depth], 2)
        weights = (queries.transpose(2, 3) @ keys * (depth // 2) ** -0.5).softmax(3)
        attended = (values @ weights.transpose(2, 3)).reshape(x.shape)
        x = x + self.merge(attended + self.position(values.reshape(x.shape)))
        return self.leave.forward(torch.cat([kept, x + self.feed(x)], 1))


class Backbone(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        w1, w2, w3, w4, w5 = map(design.scaled, (16, 32, 64, 128, 256))
        self.p3 = nn.Sequential(
            Stem(1, w1, 3, 2),
            Conv(w1, w2, 3, 2),
            C2f(w2, w3, unit=slim, share=0.25),
            Conv(w3, w3, 3, 2),
            C2f(w3, w4, unit=slim, share=0.25),
        )
        self.p4 = nn.Sequential(Conv(w4, w4, 3, 2), C2f(w4, w4, unit=C3k))
        self.p5 = nn.Sequential(Conv(w4, w5, 3, 2), C2f(w5, w5, unit=C3k), SPPF(w5), C2PSA(w5))

    def forward(self, plane: Tensor) -> list[Tensor]:
        p3 = self.p3(plane)
        p4 = self.p4(p3)
        return [p3, p4, self.p5(p4)]


class AttnFuse(nn.Module):
    """Weighs each channel by a gate computed from the means of all of them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 8)
        self.gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.SiLU(), nn.Conv2d(hidden, channels, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        weights: Tensor = self.gate(x.mean((2, 3), keepdim=True))
        return x * weights


class DbMsaf(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        w3, w4, w5 = map(design.scaled, (64, 128, 256))
        self.branches = nn.ModuleList(Backbone(design) for _ in range(design.channels))
        attend = design.channels > 1 and "attention" not in design.without
        self.fuse = nn.ModuleList(
            nn.Sequential(
                Conv(design.channels * wide, out), AttnFuse(out) if attend else nn.Identity()
            )
            for wide, out in ((w4, w3), (w4, w4), (w5, w5))
        )
        self.neck = Neck((w3, w4, w5), partial(C2f, unit=slim))

    def forward(self, images: Tensor) -> list[Tensor]:
        # Returns span two decades, and in logarithms the ratio of the bands is a difference.
        planes = torch.split(torch.log(images + 0.02) + 2.5, [1] * len(self.branches), 1)
        maps = [branch(plane) for branch, plane in zip(self.branches, planes, strict=True)]
        levels = zip(self.fuse, zip(*maps, strict=True), strict=True)
        return self.neck.forward([fuse(torch.cat(level, 1)) for fuse, level in levels])


build = DbMsaf
