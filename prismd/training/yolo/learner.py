"""A network in training: its optimiser, its running average, and their checkpoint."""

import copy
import json
import math
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from prismd.errors import InputError
from prismd.formats.writing import write_atomically
from prismd.training.yolo.head import YoloNetwork
from prismd.training.yolo.loss import detection_loss

FORMAT = 1
WARM_UP = 0.04
"""The share of the run over which the learning rate rises."""


class Learner:
    def __init__(self, network: YoloNetwork, device: torch.device, learning_rate: float) -> None:
        self.step, self.seconds = 0, 0.0
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average: YoloNetwork = copy.deepcopy(self.network).eval()
        """The weights to use: an average over the latest steps."""
        self._device, self._peak_rate = device, learning_rate
        self._forward: nn.Module = self.network
        if torch.distributed.is_initialized():
            self._forward = DistributedDataParallel(self.network)
        self._weights = list(self.network.parameters())
        groups = [
            {"params": [each for each in self._weights if each.ndim > 1], "weight_decay": 0.05},
            {"params": [each for each in self._weights if each.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._averaged, self._latest = _floats(self.average), _floats(self.network)
        self._bfloat16 = _has_bfloat16(device)

    def learn(self, images: Tensor, truth: Tensor, done: float) -> Tensor:
        """Take one step, at the rate for when this share of the run is done. Returns the loss."""
        share = min(0.02 + done / WARM_UP, 1) * (0.505 + 0.495 * math.cos(math.pi * done))
        for group in self._optimiser.param_groups:
            group["lr"] = self._peak_rate * share
        with torch.autocast(self._device.type, torch.bfloat16, self._bfloat16):
            prediction = self._forward(images.contiguous(memory_format=torch.channels_last))
        loss = detection_loss(prediction, truth)
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._weights, 10.0, foreach=True)
        self._optimiser.step()
        self.step += 1
        torch._foreach_lerp_(self._averaged, self._latest, min(max(25 / self.step, 1e-3), 1))
        return loss.detach()

    def save(self, path: Path, run: object) -> None:
        """`run`, in plain JSON values, must be the same for `restore`."""
        header = {"format": FORMAT, "run": run, "step": self.step, "seconds": self.seconds}
        tensors = self._tensors()
        for index, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{key}": value for key, value in state.items()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        np.savez(saved := BytesIO(), header=json.dumps(header), allow_pickle=False, **arrays)
        write_atomically(path, saved.getvalue())

    def restore(self, path: Path, run: dict[str, object]) -> None:
        try:
            with path.open("rb") as file, np.load(file) as stored:
                header = json.loads(stored["header"].item())
                tensors = {key: torch.tensor(stored[key]) for key in stored if key != "header"}
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path}: this checkpoint is damaged; delete it") from None
        if header["format"] != FORMAT:
            raise InputError(f"{path}: another version of prismd wrote this checkpoint")
        if changed := [key for key, value in run.items() if header["run"].get(key) != value]:
            was = ", ".join(f"{key} = {header['run'].get(key)}" for key in changed)
            raise InputError(f"{path}: that run had {was}; give the same, or delete the file")
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors.pop(name))
        weights = [each for group in self._optimiser.param_groups for each in group["params"]]
        for name, tensor in tensors.items():
            _, index, key = name.split(".")
            weight = weights[int(index)]
            laid_out = tensor if key == "step" else torch.empty_like(weight).copy_(tensor)
            self._optimiser.state[weight][key] = laid_out.to(self._device)
        self.step, self.seconds = header["step"], header["seconds"]

    def _tensors(self) -> dict[str, Tensor]:
        latest = self.network.state_dict(prefix="latest.")
        return {**latest, **self.average.state_dict(prefix="average.")}


def _floats(network: YoloNetwork) -> list[Tensor]:
    return [each for each in network.state_dict().values() if each.is_floating_point()]


def _has_bfloat16(device: torch.device) -> bool:
    """Without hardware for it, bfloat16 is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
