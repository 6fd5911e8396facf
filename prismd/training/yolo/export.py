"""Writing a network as one ONNX file, and reading its weights back to fine-tune them."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from prismd.pipeline.onnx_model import OnnxModel, save_model
from prismd.pipeline.yolo.model import KIND, YoloCard
from prismd.training.tracing import traced
from prismd.training.yolo.head import YoloNetwork
from prismd.training.yolo.networks import Design

IOU = 0.45
"""PFOD-Net's threshold for non-maximum suppression."""
HALF = ".half"


class TrainedCard(YoloCard, frozen=True, kw_only=True):
    design: Design


class Deployed(nn.Module):
    """A copy of a network that puts out YOLOv8's layout: (batch, 4 + classes, anchors)."""

    def __init__(self, network: YoloNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        prediction = self.network(images)
        low, high = prediction.boxes().split([2, 2], 1)
        return torch.cat([(low + high) / 2, high - low, prediction.logits.sigmoid()], 1)


def export(
    network: YoloNetwork,
    path: Path,
    names: Sequence[str],
    size_px: int,
    trained_on: str = "",
    compact: bool = False,
    **card_fields: Any,
) -> None:
    """The model takes any multiple of 32 pixels. Layers keep their names and stay unfused."""
    design = network.design
    model = traced(
        Deployed(network),
        torch.rand(1, design.channels, 64, 96),
        input_names=["images"],
        output_names=["output0"],
        dynamic_axes={"images": {2: "rows", 3: "columns"}, "output0": {2: "anchors"}},
        do_constant_folding=False,
    )
    if compact:
        _halve_weights(model.graph)
    card = TrainedCard(
        planes=design.planes, iou=IOU, trained_on=trained_on, design=design, **card_fields
    )
    usual = {
        "task": "detect",
        "names": dict(enumerate(names)),
        "imgsz": [size_px, size_px],
        "stride": max(network.strides),
        "channels": design.channels,
        "batch": 1,
    }
    save_model(model, path, KIND, card, {key: str(value) for key, value in usual.items()})


def read_card(path: Path) -> TrainedCard:
    return OnnxModel(path, "cpu").card(KIND, TrainedCard)


def load_weights(network: YoloNetwork, path: Path) -> None:
    """Take each weight of an exported model that has a place of its shape in the network."""
    graph = onnx.load(path).graph
    stored = {
        each.name.removesuffix(HALF): numpy_helper.to_array(each) for each in graph.initializer
    }
    for node in graph.node:  # the exporter stores equal weights once
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    for name, tensor in network.state_dict(prefix="network.").items():
        if name in stored and stored[name].shape == tensor.shape:
            tensor.copy_(torch.tensor(stored[name]))


def _halve_weights(graph: onnx.GraphProto) -> None:
    """The runtime turns them back into float32 as it loads the model."""
    for weight in graph.initializer:
        if len(weight.dims) == 4 and weight.data_type == onnx.TensorProto.FLOAT:
            name, values = weight.name, numpy_helper.to_array(weight)
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), name + HALF))
            cast = onnx.helper.make_node("Cast", [name + HALF], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
