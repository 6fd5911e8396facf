"""The detection loss: task-aligned assignment, CIoU, distribution focal loss and cross-entropy.

A box here is a tensor whose first axis holds x0, y0, x1 and y1.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from prismd.training.yolo.head import BINS, FIRST_BIN, Prediction

WEIGHTS = {"box": 7.5, "class": 0.5, "sides": 1.5}
ANCHORS_PER_OBJECT = 10
MIN_REACH_PX = 8.0
"""Anchors this near an object's centre may stand for it, even if they lie outside it."""
SLACK_PX = 2.0
"""Boxes are grown by this when anchors are ranked, since a tiny box's overlap is mostly chance."""


def detection_loss(prediction: Prediction, truth: Tensor) -> Tensor:
    """`truth` is (batch, objects, 5): a box in pixels and its class, which is −1 for padding."""
    boxes = prediction.boxes().transpose(0, 1)
    with torch.no_grad():
        wanted, labels, quality = assign(prediction, boxes, truth)
        targets = torch.zeros_like(prediction.logits).scatter_(1, labels[:, None], quality[:, None])
    classes = functional.binary_cross_entropy_with_logits(
        prediction.logits, targets, reduction="sum"
    )
    overlap = ((1 - complete_iou(boxes, wanted)) * quality).sum()
    sides = (_side_loss(prediction, wanted) * quality).sum()
    total = WEIGHTS["box"] * overlap + WEIGHTS["class"] * classes + WEIGHTS["sides"] * sides
    return total / quality.sum().clamp(min=1)


def assign(prediction: Prediction, boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each anchor's box, class and target score, which is 0 for background (Feng et al., 2021).

    An object takes the anchors that already do best on it, by score^½ × overlap⁶.
    """
    objects, labels = truth[..., :4].permute(2, 0, 1)[..., None], truth[..., 4].long()
    centres, reach = (objects[:2] + objects[2:]) / 2, (objects[2:] - objects[:2]) / 2
    offsets = (prediction.anchors[:2, None, None] - centres).abs()
    near = (offsets <= reach.clamp(min=MIN_REACH_PX)).all(0) & (labels >= 0)[..., None]
    overlap = iou(_grown(boxes[:, :, None]), _grown(objects)) * near  # (batch, objects, anchors)
    labels = labels.clamp(min=0)
    scores = prediction.logits.sigmoid().gather(1, labels[..., None].expand_as(overlap))
    alignment = scores.sqrt() * overlap**6
    best = alignment.topk(min(ANCHORS_PER_OBJECT, alignment.shape[2])).indices
    claimed = torch.zeros_like(overlap).scatter_(2, best, 1.0) * overlap
    owner = claimed.argmax(1, keepdim=True)  # of several claims, the closest wins
    owned = torch.zeros_like(overlap).scatter_(1, owner, 1.0) * (claimed > 0)
    alignment, overlap = alignment * owned, overlap * owned
    scaled = alignment / (alignment.amax(2, keepdim=True) + 1e-30) * overlap.amax(2, keepdim=True)
    wanted = objects[..., 0].gather(2, owner[:, 0].expand(4, -1, -1))
    return wanted, labels.gather(1, owner[:, 0]), scaled.sum(1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = _area(torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2]))
    return shared / (_area(a[2:] - a[:2]) + _area(b[2:] - b[:2]) - shared + 1e-7)


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the centres' distance and for unlike shapes (Zheng et al., 2020)."""
    overlap = iou(a, b)
    diagonal = (torch.maximum(a[2:], b[2:]) - torch.minimum(a[:2], b[:2])).square().sum(0)
    distance = ((a[:2] + a[2:] - b[:2] - b[2:]) / 2).square().sum(0)
    size_a, size_b = (a[2:] - a[:2]).clamp(min=1e-2), (b[2:] - b[:2]).clamp(min=1e-2)
    turn = torch.atan(size_a[0] / size_a[1]) - torch.atan(size_b[0] / size_b[1])
    shape = (2 / math.pi * turn).square()
    share = (shape / (1 - overlap + shape + 1e-7)).detach()
    return overlap - distance / (diagonal + 1e-2) - share * shape


def _side_loss(prediction: Prediction, wanted: Tensor) -> Tensor:
    """Cross-entropy with the two bins around each side's true distance (Li et al., 2020)."""
    centres, strides = prediction.anchors[:2, None], prediction.anchors[2]
    distances = torch.cat([centres - wanted[:2], wanted[2:] - centres]) / strides
    places = (distances.transpose(0, 1)[:, None] - FIRST_BIN).clamp(0, BINS - 1.01)
    below, logs = places.long(), prediction.sides.log_softmax(1)
    blended = torch.lerp(logs.gather(1, below), logs.gather(1, below + 1), places - below)
    return -blended.mean((1, 2))


def _area(sides: Tensor) -> Tensor:
    return sides[0].clamp(min=0) * sides[1].clamp(min=0)


def _grown(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:2] - SLACK_PX, boxes[2:] + SLACK_PX])
