"""The anchor-free head that turns any architecture's feature maps into boxes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from prismd.training.yolo.blocks import Conv
from prismd.training.yolo.networks import Design, build_body

BINS = 16
FIRST_BIN = -2
"""Each side's distance from its anchor is a distribution over BINS strides from this one. Negative
distances let an anchor describe a box so small that no anchor lies inside it."""


class Prediction(NamedTuple):
    sides: Tensor
    """Logits, (batch, BINS, 4, anchors), for left, top, right and bottom."""
    logits: Tensor
    """(batch, classes, anchors)"""
    anchors: Tensor
    """(3, anchors): x and y in pixels, and stride."""

    def boxes(self) -> Tensor:
        """(batch, 4, anchors): x0, y0, x1, y1 in pixels."""
        bins = torch.arange(FIRST_BIN, FIRST_BIN + BINS, device=self.sides.device).float()
        odds = self.sides.clamp(-60, 60).exp()  # ONNX Runtime's softmax is slow along this axis
        distances = (odds * bins.view(1, BINS, 1, 1)).sum(1) / odds.sum(1) * self.anchors[2:]
        centres = self.anchors[:2]
        return torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)


class YoloNetwork(nn.Module):
    """An architecture with its head."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, self.body = design, build_body(design)
        with torch.no_grad():
            maps = self.body.eval()(torch.zeros(1, design.channels, 64, 64))
        self.strides = [64 // each.shape[-1] for each in maps]
        widths = [each.shape[1] for each in maps]
        hidden = max(widths[0], 32)
        # Boxes start at about two strides across, and objects as rare.
        near = -0.5 * (torch.arange(BINS) + FIRST_BIN - 1.0).abs().repeat_interleave(4)
        rare = torch.full((design.classes,), -6.0)
        self.sides = nn.ModuleList(_branch(width, hidden, near) for width in widths)
        self.classes = nn.ModuleList(_branch(width, hidden, rare) for width in widths)
        self.train()

    def forward(self, images: Tensor) -> Prediction:
        maps = self.body(images)

        def gathered(branches: nn.ModuleList) -> Tensor:
            levels = [branch(x).flatten(2) for branch, x in zip(branches, maps, strict=True)]
            return torch.cat(levels, 2).float()

        anchors = [_anchors(x, stride) for x, stride in zip(maps, self.strides, strict=True)]
        sides = gathered(self.sides).reshape(images.shape[0], BINS, 4, -1)
        return Prediction(sides, gathered(self.classes), torch.cat(anchors, 1))


def _branch(inputs: int, hidden: int, bias: Tensor) -> nn.Module:
    last = nn.Conv2d(hidden, len(bias), 1)
    last.bias = nn.Parameter(bias.clone())
    return nn.Sequential(Conv(inputs, hidden, 3), Conv(hidden, hidden, 3), last)


def _anchors(features: Tensor, stride: int) -> Tensor:
    y, x = (torch.arange(size, device=features.device).float() + 0.5 for size in features.shape[2:])
    y, x = torch.meshgrid(y, x, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1) * stride
