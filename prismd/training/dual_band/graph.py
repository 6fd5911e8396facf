"""Joining every bin's estimators into one ONNX graph."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from skl2onnx import to_onnx

from prismd.messages import Array
from prismd.pipeline.dual_band.classifier import KIND, ClassifierCard
from prismd.pipeline.dual_band.features import FEATURES, PRESETS
from prismd.pipeline.onnx_model import save_model
from prismd.training.dual_band.search import BinModel

OPSETS = {"": 17, "ai.onnx.ml": 3}


def save_classifier(path: Path, card: ClassifierCard, models: Sequence[BinModel | None]) -> None:
    """`features` (candidates, presets, 14) and a `bin` index in; `probabilities` out.

    Only the chosen bin's branch runs; the others give 0.
    """
    nodes, answers = [make_node("Asinh", ["features"], ["compressed"])], []
    for index, fitted in enumerate(models):
        if fitted:
            name = f"bin{index}"
            run = _branch(_bin_nodes(name, fitted, len(card.labels)))
            skip = _branch([_constant(f"{name}_none", np.zeros((1, 1, 1), np.float32))])
            nodes += [
                _constant(f"{name}_index", np.array(index)),
                make_node("Equal", ["bin", f"{name}_index"], [f"{name}_chosen"]),
                make_node("If", [f"{name}_chosen"], [name], then_branch=run, else_branch=skip),
            ]
            answers.append(name)
    nodes.append(make_node("Sum", answers, ["probabilities"]))
    inputs = [
        _floats("features", ["candidates", len(PRESETS), len(FEATURES)]),
        helper.make_tensor_value_info("bin", TensorProto.INT64, []),
    ]
    output = _floats("probabilities", ["candidates", len(PRESETS), len(card.labels)])
    model = helper.make_model(
        helper.make_graph(nodes, KIND, inputs, [output]),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=8,
    )
    save_model(model, path, KIND, card)


def _bin_nodes(bin_name: str, fitted: BinModel, classes: int) -> list[onnx.NodeProto]:
    nodes, names = [], [f"{bin_name}_{preset}" for preset in PRESETS]
    for preset, (name, estimator) in enumerate(zip(names, fitted.estimators, strict=True)):
        graph = onnx.compose.add_prefix_graph(_converted(estimator), f"{name}_")
        spread = np.eye(classes, dtype=np.float32)[estimator.classes_]  # a bin may lack some
        nodes += [
            _constant(f"{name}.preset", np.array(preset)),
            _constant(f"{name}.columns", np.array(fitted.columns)),
            _constant(f"{name}.spread", spread),
            _constant(f"{name}.axis", np.array([1])),
            *(_constant(each.name, numpy_helper.to_array(each)) for each in graph.initializer),
            make_node("Gather", ["compressed", f"{name}.preset"], [f"{name}.all"], axis=1),
            make_node("Gather", [f"{name}.all", f"{name}.columns"], [graph.input[0].name], axis=1),
            *graph.node,
            make_node("MatMul", [graph.output[1].name, f"{name}.spread"], [f"{name}.flat"]),
            make_node("Unsqueeze", [f"{name}.flat", f"{name}.axis"], [name]),
        ]
    return [*nodes, make_node("Concat", names, [f"{bin_name}_presets"], axis=1)]


def _converted(estimator: Any) -> onnx.GraphProto:
    example = np.zeros((1, estimator.n_features_in_), np.float32)
    with warnings.catch_warnings(action="ignore"):  # it reads attributes that are deprecated
        model = to_onnx(estimator, example, options={"zipmap": False}, target_opset=OPSETS)
    graph: onnx.GraphProto = model.graph
    return graph


def _branch(nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    name = nodes[-1].output[0]
    return helper.make_graph(nodes, name, [], [_floats(name, [None] * 3)])


def _constant(name: str, value: Array) -> onnx.NodeProto:
    return make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def _floats(name: str, shape: Sequence[str | int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
