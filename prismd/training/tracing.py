"""From a torch network to an ONNX graph."""

import warnings
from io import BytesIO
from typing import Any

import onnx
import torch


def traced(network: torch.nn.Module, example: torch.Tensor, **options: Any) -> onnx.ModelProto:
    """`options` are those of `torch.onnx.export`."""
    written: Any = BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the tracer is deprecated, but far quicker
        torch.onnx.export(network, (example,), written, opset_version=17, dynamo=False, **options)
    return onnx.load_from_string(written.getvalue())
