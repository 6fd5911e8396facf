"""Opening an ONNX model on the best processor at hand, and the metadata inside our own."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.formats.writing import write_atomically
from prismd.messages import Array
from prismd.pipeline.compute.workers import THREADS

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

FORMAT = 1
"""The version of the metadata that `save_model` writes."""
KEY = "prismd"

Provider = Literal["auto", "cpu", "cuda", "tensorrt"]
"""`auto` is CUDA where it works, and else the CPU. The others are demands."""
Card = TypeVar("Card")

_RUNTIME_NAMES = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
GPU_DEVICES = [*map(Path, ("/dev/nvidia0", "/dev/nvgpu", "/dev/nvhost-gpu"))]
"""One of these exists where there is an NVIDIA GPU. The last two are a Jetson's."""


class Tensor(NamedTuple):
    """One input or output of a model."""

    name: str
    shape: tuple[int | None, ...]
    """None where the size is free."""
    dtype: str
    """numpy's name for it, such as `float32`."""


class OnnxModel:
    """A model that is ready to run, from any thread."""

    def __init__(self, path: Path, provider: Provider = "auto", threads: int = THREADS) -> None:
        self.path = path
        self._session = _open(path, provider, threads)
        self._session.disable_fallback()  # or a failing GPU would quietly become the CPU
        in_use = self._session.get_providers()[0]
        self.provider = next(short for short, name in _RUNTIME_NAMES.items() if name == in_use)
        """The one really in use: `cpu`, `cuda` or `tensorrt`."""
        if provider not in ("auto", self.provider):
            raise InputError(
                f"{path}: provider {provider!r} is demanded, but it did not start; check the "
                "NVIDIA driver and libraries, or set provider = 'auto'"
            )
        self.problem = fallback_problem(provider, self.provider)
        if self.problem:
            log.warning("%s: %s", path.name, self.problem)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.inputs = [_tensor(each) for each in self._session.get_inputs()]
        self.outputs = [_tensor(each) for each in self._session.get_outputs()]

    def run(self, *inputs: Array, outputs: Sequence[str] | None = None) -> list[Array]:
        """The named outputs, or all of them, for one array per input."""
        feed = {each.name: np.asarray(x) for each, x in zip(self.inputs, inputs, strict=True)}
        results: list[Array] = self._session.run(outputs, feed)
        return results

    @property
    def kind(self) -> str | None:
        """What `save_model` was told, or None for a model made elsewhere."""
        return self._decoded(_Header).kind if KEY in self.metadata else None

    def card(self, kind: str, shape: type[Card]) -> Card:
        """What `save_model` stored, checked against `shape`: a Struct, a dataclass or `dict`."""
        if self.kind != kind:
            found = f"a {self.kind} model" if self.kind else "a model that prismd did not train"
            raise InputError(f"{self.path}: this is {found}, and a {kind} model is needed")
        return self._decoded(shape)

    def _decoded(self, shape: type[Card]) -> Card:
        text = self.metadata[KEY]
        try:
            if (version := msgspec.json.decode(text, type=_Header).format) != FORMAT:
                raise InputError(
                    f"{self.path}: the model has format {version}, and this prismd reads format "
                    f"{FORMAT}; use the prismd that trained it"
                )
            return msgspec.json.decode(text, type=shape)
        except msgspec.DecodeError as error:
            raise InputError(f"{self.path}: the model's metadata is damaged: {error}") from None


class _Header(msgspec.Struct):
    format: int
    kind: str


def fallback_problem(asked: Provider, in_use: str) -> str | None:
    """What to tell an operator whose GPU stands idle, though nobody chose the CPU."""
    if (asked, in_use) == ("auto", "cpu") and any(each.exists() for each in GPU_DEVICES):
        return (
            "the model runs on the CPU, though this machine has an NVIDIA GPU; install"
            " 'prismd[gpu]' in place of 'prismd[cpu]' and check the driver, or set provider = 'cpu'"
        )
    return None


def save_model(
    model: "ModelProto", path: Path, kind: str, card: object, extra: Mapping[str, str] = {}
) -> None:
    """Write one whole file, with the fields of `card` (a Struct, dataclass or dict) inside.

    `extra` holds metadata for other programs.
    """
    fields = {**msgspec.to_builtins(card), "format": FORMAT, "kind": kind}
    del model.metadata_props[:]
    for key, value in {**extra, KEY: json.dumps(fields)}.items():
        model.metadata_props.add(key=key, value=value)
    write_atomically(path, model.SerializeToString())


def _open(path: Path, provider: Provider, threads: int) -> Any:
    try:
        import onnxruntime as runtime
    except ImportError:
        raise InputError(
            "models need ONNX Runtime: pip install 'prismd[cpu]', or 'prismd[gpu]' for NVIDIA"
        ) from None
    path.open("rb").close()  # the system says best why a file can't be read
    available = runtime.get_available_providers()
    if provider != "auto" and _RUNTIME_NAMES[provider] not in available:
        raise InputError(
            f"{path}: provider {provider!r} is demanded, but this ONNX Runtime lacks it; "
            "install 'prismd[gpu]' in place of 'prismd[cpu]', or set provider = 'auto'"
        )
    order = list(_RUNTIME_NAMES)
    wanted = [
        _RUNTIME_NAMES[each] for each in order[order.index(provider.replace("auto", "cuda")) :]
    ]
    providers: list[Any] = [name for name in wanted if name in available]
    if len(providers) > 1:
        runtime.preload_dlls()  # finds the CUDA libraries that pip installed
    if provider == "tensorrt":
        providers[0] = providers[0], _engine_cache(path, runtime.__version__)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    # Between runs, idle threads would spin against the kernels and the drivers.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return runtime.InferenceSession(str(path), options, providers)
    except Exception as error:  # the runtime's errors share no narrower base
        raise InputError(f"{path}: {_why_unloadable(path, error)}") from None


def _engine_cache(path: Path, version: str) -> dict[str, Any]:
    """TensorRT takes minutes to build an engine, and would reuse one whose weights have changed."""
    key = hashlib.sha256(path.read_bytes() + version.encode()).hexdigest()[:16]
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    (folder := home / "prismd/tensorrt" / key).mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}


def _why_unloadable(path: Path, error: Exception) -> str:
    if path.suffix.lower() in (".pt", ".pth"):
        return "this is a PyTorch checkpoint; export it to ONNX first"
    if type(error).__name__ == "InvalidProtobuf" or not path.stat().st_size:
        return "this is not an ONNX model, or it is cut short; copy or export it again"
    return f"ONNX Runtime can't load this model: {' '.join(str(error).split())}"


def _tensor(described: Any) -> Tensor:
    shape = tuple(size if isinstance(size, int) else None for size in described.shape)
    name = described.type.removeprefix("tensor(").removesuffix(")")
    return Tensor(described.name, shape, _NUMPY_NAMES.get(name, name))
