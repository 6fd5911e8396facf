"""PFOD-Net: YOLOv8n with a polarimetric front, dynamic pooling and a neck of Ghost convolutions."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from prismd.errors import InputError
from prismd.training.yolo.blocks import SPPF, C2f, Conv, Stem
from prismd.training.yolo.networks import Design
from prismd.training.yolo.networks.yolov8n import Yolov8n

PARTS = ("ptfe", "dcaspp", "ghost")
PLANES = ("i0", "i45", "i90")


def polarimetric_features(images: Tensor) -> Tensor:
    """I0, I45, I90, S0, S1, S2, DoLP and AoP (−π/2 to π/2), from the first three."""
    i0, i45, i90 = torch.split(images, [1, 1, 1], 1)
    s0, s1 = i0 + i90, i0 - i90
    s2 = i45 + i45 - s0
    linear = torch.sqrt(s1 * s1 + s2 * s2)
    dolp = (linear / (s0 + 1e-4)).clamp(max=1)
    # ½·atan2(S2, S1) by the half-angle formula, since ONNX has no atan2
    angle = torch.atan(s2 / (linear + s1.abs() + 1e-6))
    aop = angle + (s1 < 0).float() * (math.pi / 2 - math.pi * (s2 < 0).float() - 2 * angle)
    return torch.cat([images, s0, s1, s2, dolp, aop], 1)


class PTFE(nn.Module):
    """Weighs the eight polarimetric features by their means, and compresses them to three."""

    def __init__(self) -> None:
        super().__init__()
        last: Any = nn.Conv2d(24, 8, 1)
        self.weigh = nn.Sequential(nn.Conv2d(8, 24, 1, bias=False), nn.ReLU(), last, nn.Sigmoid())
        self.compress = Stem(8, 3, 3)
        # It starts by passing on I0, I45 and I90, with equal gains and where SiLU is nearly linear.
        # From random weights, the angle's noise drowns the rest, and SiLU folds dark pixels over.
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        nn.init.dirac_(self.compress.conv.weight)
        nn.init.constant_(self.compress.norm.bias, 2.0)

    def forward(self, images: Tensor, stem: Conv) -> Tensor:
        """Up to and with the detector's first layer."""
        with torch.autocast(images.device.type, enabled=False):
            features = polarimetric_features(images).contiguous(memory_format=torch.channels_last)
            features = features * self.weigh(features.mean((2, 3), keepdim=True))
        if self.training:
            return stem.forward(self.compress(features))
        return _at_half_size(features, self.compress, stem)


def _at_half_size(features: Tensor, compress: Conv, stem: Conv) -> Tensor:
    """stem(compress(features)), with the four pixels of each cell as channels in between.

    ONNX Runtime pads three channels to a vector of 16. These fill it, with a spare for each pixel.
    """

    def layer(like: Conv, outputs: list[int], x: Tensor, weight: Tensor, stride: int) -> Tensor:
        norm: Any = like.norm
        learnt = norm.running_mean, norm.running_var, norm.weight, norm.bias
        mean, variance, gain, bias = (each[outputs] for each in learnt)
        x = functional.conv2d(x, weight, stride=stride, padding=1)
        return functional.silu(functional.batch_norm(x, mean, variance, gain, bias, eps=norm.eps))

    four, count = [0, 1, 2, 0], stem.conv.out_channels
    shifts = [(x, 1 - x, y, 1 - y) for y in (0, 1) for x in (0, 1)]
    weight = torch.cat([functional.pad(compress.conv.weight[four], each) for each in shifts])
    cells = layer(compress, four * 4, features, weight.reshape(16, 8, 4, 4), 2)
    weight = functional.pad(stem.conv.weight, (1, 2, 1, 2, 0, 1)).reshape(count, 4, 3, 2, 3, 2)
    weight = weight.permute(0, 3, 5, 1, 2, 4).reshape(count, 16, 3, 3)
    return layer(stem, [*range(count)], cells, weight, 1)


class CoordinateAttention(nn.Module):
    """Weighs each row and each column of each channel (Hou, Zhou and Feng, 2021)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 32, 8)
        self.shared = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.BatchNorm2d(hidden), nn.Hardswish()
        )
        self.rows, self.columns = nn.Conv2d(hidden, channels, 1), nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = x.mean(3, keepdim=True), x.mean(2, keepdim=True).transpose(2, 3)
        both, height = self.shared(torch.cat(means, 2)), x.shape[2]
        rows, columns = both[:, :, :height], both[:, :, height:].transpose(2, 3)
        return x * torch.sigmoid(self.rows(rows)) * torch.sigmoid(self.columns(columns))


class DCASPP(nn.Module):
    """Average poolings of 3, 5 and 7 mixed by learnt weights, beside a maximum pooling of 5."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.enter = Conv(channels, half)
        self.weigh = nn.Sequential(
            nn.Conv2d(half, half // 4, 1), nn.ReLU(), nn.Conv2d(half // 4, 3, 1), nn.Sigmoid()
        )
        self.attend, self.leave = CoordinateAttention(channels), Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        p3, p5, p7 = (
            functional.avg_pool2d(x, size, 1, size // 2, count_include_pad=False)
            for size in (3, 5, 7)
        )
        w3, w5, w7 = self.weigh((p3 + p5 + p7).mean((2, 3), keepdim=True)).split([1, 1, 1], 1)
        branches = w3 * p3 + w5 * p5 + w7 * p7, functional.max_pool2d(x, 5, 1, 2)
        return self.leave.forward(self.attend(torch.cat(branches, 1)))


class GhostConv(nn.Module):
    """Half of the outputs are cheap depthwise copies of the other half (Han et al., 2020)."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activate: bool = True
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.primary = Conv(inputs, half, kernel, stride, activate=activate)
        self.cheap = Conv(half, half, 3, groups=half, activate=activate)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], 1)


class GhostBottleneck(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = GhostConv(channels, channels // 2)
        self.expand = GhostConv(channels // 2, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.expand.forward(self.squeeze(x))


class PfodNet(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        if "ptfe" not in design.without and design.planes != PLANES:
            raise InputError(
                "PFOD-Net's PTFE takes the planes i0, i45 and i90; give `planes` or `mosaic_deg` "
                "in data.yaml, or train without ptfe"
            )
        pool = SPPF if "dcaspp" in design.without else DCASPP
        ghost = {"mix": partial(C2f, unit=GhostBottleneck, conv=GhostConv), "conv": GhostConv}
        neck: dict[str, Any] = {} if "ghost" in design.without else ghost
        detector = Yolov8n(design, pool, **neck)
        self.ptfe = None if "ptfe" in design.without else PTFE()
        self.detector = detector

    def forward(self, images: Tensor) -> list[Tensor]:
        stem = self.detector.stem
        return self.detector.after_stem(self.ptfe(images, stem) if self.ptfe else stem(images))


build = PfodNet
