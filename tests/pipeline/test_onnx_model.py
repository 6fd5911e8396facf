import json
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.errors import InputError
from prismd.pipeline import onnx_model
from prismd.pipeline.onnx_model import OnnxModel, Tensor, fallback_problem, save_model


class Card(msgspec.Struct):
    names: list[str]


def doubling():
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] x) => (float[n, 2] y) '
        "{ y = Add(x, x) }"
    )


@pytest.fixture
def path(tmp_path):
    save_model(doubling(), tmp_path / "model.onnx", "toy", Card(["mine"]))
    return tmp_path / "model.onnx"


def test_a_saved_model_runs_and_describes_itself(path):
    model = OnnxModel(path, "cpu")
    assert model.run(np.float32([[1, 2]]))[0].tolist() == [[2, 4]]
    assert model.inputs == [Tensor("x", (None, 2), "float32")]
    assert (model.provider, model.card("toy", Card)) == ("cpu", Card(["mine"]))


def test_another_kind_of_model_is_refused(path):
    with pytest.raises(InputError, match="a toy model, and a yolo model is needed"):
        OnnxModel(path).card("yolo", Card)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(json.dumps({"format": 2, "kind": "toy"}), "format 2"), ("{", "damaged")],
)
def test_unreadable_metadata_is_refused(path, text, reason):
    model = doubling()
    model.metadata_props.add(key="prismd", value=text)
    onnx.save(model, path)
    with pytest.raises(InputError, match=reason):
        OnnxModel(path).card("toy", Card)


@given(st.integers(0, 60))
def test_a_cut_model_is_refused(path, length):
    path.write_bytes(doubling().SerializeToString()[:length])
    with pytest.raises(InputError, match=r"model\.onnx: "):
        OnnxModel(path)


@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="this runtime has CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_demanded_cuda_never_becomes_the_cpu(path, monkeypatch):
    with pytest.raises(InputError, match="lacks it"):
        OnnxModel(path, "cuda")
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]  # as by a GPU build with no driver
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    assert OnnxModel(path).provider == "cpu"
    with pytest.raises(InputError, match="did not start"):
        OnnxModel(path, "cuda")


@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="this runtime has CUDA")
def test_the_cpu_is_a_problem_only_where_it_stands_in_for_a_gpu(path, monkeypatch, caplog):
    monkeypatch.setattr(onnx_model, "GPU_DEVICES", [path.with_name("absent")])
    assert not fallback_problem("auto", "cpu")
    monkeypatch.setattr(onnx_model, "GPU_DEVICES", [path])
    assert not fallback_problem("cpu", "cpu") and not fallback_problem("auto", "cuda")
    OnnxModel(path)
    assert "prismd[gpu]" in caplog.text


def test_tensorrt_keeps_its_engines_apart_for_each_content_of_a_model(path, monkeypatch):
    asked, session = [], onnxruntime.InferenceSession
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.parent))
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", onnxruntime.get_all_providers)
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda file, options, providers: (
            asked.append(providers[0]) or session(file, options, ["CPUExecutionProvider"])
        ),
    )
    for name in "mine", "mine", "retrained":
        save_model(doubling(), path, "toy", Card([name]))
        with pytest.raises(InputError, match="did not start"):
            OnnxModel(path, "tensorrt")
    assert asked[0] == asked[1] != asked[2]
    provider, options = asked[0]
    assert (provider, options["trt_engine_cache_enable"]) == ("TensorrtExecutionProvider", True)
    assert Path(options["trt_engine_cache_path"]) in path.parent.glob("prismd/tensorrt/*")
