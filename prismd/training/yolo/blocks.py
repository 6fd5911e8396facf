"""Layers that the YOLO-style networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = Callable[..., nn.Module]


class Conv(nn.Module):
    """Convolution, batch normalisation and SiLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activate: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.05)
        self.activation = nn.SiLU() if activate else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation.forward(self.norm(self.conv(x)))


class Stem(Conv):
    """A first layer, kept in float32: bfloat16 would round away a 1% difference between planes."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Bottleneck(nn.Module):
    """Two 3×3 convolutions, with `squeeze` as many channels between them."""

    def __init__(self, channels: int, shortcut: bool = True, squeeze: float = 1.0) -> None:
        super().__init__()
        hidden = int(channels * squeeze)
        self.layers = nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, channels, 3))
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.shortcut else y


class C2f(nn.Module):
    """Half of the channels pass through `depth` units, and every step's result is kept.

    `unit` makes a layer from its number of channels, which is `share` of the outputs.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        depth: int = 1,
        unit: Layer = Bottleneck,
        conv: Layer = Conv,
        share: float = 0.5,
    ) -> None:
        super().__init__()
        self.hidden = int(outputs * share)
        self.enter = conv(inputs, 2 * self.hidden)
        self.units = nn.ModuleList(unit(self.hidden) for _ in range(depth))
        self.leave = conv((2 + depth) * self.hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        steps = list(self.enter(x).split([self.hidden, self.hidden], 1))
        for unit in self.units:
            steps.append(unit(steps[-1]))
        return self.leave.forward(torch.cat(steps, 1))  # type: ignore[no-any-return]


class SPPF(nn.Module):
    """Three 5×5 maximum poolings in a row, side by side with their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter, self.leave = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        steps = [self.enter(x)]
        for _ in range(3):
            steps.append(functional.max_pool2d(steps[-1], 5, 1, 2))
        return self.leave.forward(torch.cat(steps, 1))


class Neck(nn.Module):
    """Mixes the maps at strides 8, 16 and 32, from coarse to fine and back again.

    `mix` makes a layer from (inputs, outputs), and `conv` from (inputs, outputs, kernel, stride).
    """

    def __init__(self, widths: tuple[int, int, int], mix: Layer, conv: Layer = Conv) -> None:
        super().__init__()
        w3, w4, w5 = widths
        self.up4, self.up3 = mix(w5 + w4, w4), mix(w4 + w3, w3)
        self.shrink3, self.down4 = conv(w3, w3, 3, 2), mix(w3 + w4, w4)
        self.shrink4, self.down5 = conv(w4, w4, 3, 2), mix(w4 + w5, w5)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        p3, p4, p5 = maps
        p4 = self.up4(torch.cat([functional.interpolate(p5, scale_factor=2.0), p4], 1))
        p3 = self.up3(torch.cat([functional.interpolate(p4, scale_factor=2.0), p3], 1))
        p4 = self.down4(torch.cat([self.shrink3(p3), p4], 1))
        return [p3, p4, self.down5(torch.cat([self.shrink4(p4), p5], 1))]
