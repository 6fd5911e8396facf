"""Training a detector on a YOLO data set, from the first step to the ONNX file."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import msgspec
import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader

from prismd.errors import InputError
from prismd.evaluation.mean_ap import Precision, evaluate
from prismd.formats.yolo_dataset import Dataset
from prismd.pipeline.compute.workers import THREADS
from prismd.pipeline.yolo.model import TrainingScale
from prismd.progress import progress
from prismd.training.yolo.augment import Batch, Batches, vary
from prismd.training.yolo.export import export, load_weights, read_card
from prismd.training.yolo.head import YoloNetwork
from prismd.training.yolo.learner import Learner
from prismd.training.yolo.networks import Design
from prismd.training.yolo.networks.pfod_net import PLANES
from prismd.training.yolo.recipe import Recipe
from prismd.training.yolo.samples import DataSummary, Samples, summarise

log = logging.getLogger(__name__)

CHECKPOINT_S = 30.0
VALIDATION_S = 300.0
INTERIM_IMAGES = 200
PIECE_PX = 256


def train(
    dataset: Dataset, out: Path, recipe: Recipe, start: Path | None = None, resume: bool = False
) -> Precision | None:
    """Write a model to `out`, from scratch or from the model `start`.

    Returns its precision on `val`, if there is one. Under `torchrun`, the first process does so.
    """
    checkpoint = out.with_suffix(".checkpoint.npz")
    if checkpoint.exists() != resume:
        raise InputError(
            f"{checkpoint}: there is no unfinished run to resume"
            if resume
            else f"{checkpoint}: an unfinished run is here; add --resume, or delete the file"
        )
    with _device(recipe.device) as device:
        run = _TrainingRun(dataset, recipe, start, device)
        if resume:
            run.learner.restore(checkpoint, run.identity)
        saved = validated = time.monotonic()
        for _ in run.steps():
            if run.rank == 0 and time.monotonic() - saved > CHECKPOINT_S:
                run.learner.save(checkpoint, run.identity)
                saved = time.monotonic()
            if run.rank == 0 and run.val and time.monotonic() - validated > VALIDATION_S:
                log.info("epoch %.0f: %s", run.epoch, run.validate(out))
                validated = time.monotonic()
    if run.rank:
        return None
    run.export(out)
    checkpoint.unlink(missing_ok=True)
    log.info("trained for %.0f epochs in %.1f minutes", run.epoch, run.learner.seconds / 60)
    return evaluate(out, dataset, run.val) if run.val else None


class _TrainingRun:
    def __init__(self, dataset: Dataset, recipe: Recipe, start: Path | None, device: torch.device):
        self.rank, self._world = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
        self._dataset, self._recipe, self._device = dataset, recipe, device
        images = dataset.images("train")
        self.val = dataset.images("val") if dataset.about.val else []
        if self.val and not sum(len(dataset.labels(image)) for image in self.val):
            raise InputError(f"{dataset.file}: the 'val' images hold no labelled object")
        self._suits = suits = summarise(dataset, images)
        design = _design(dataset, suits, recipe, start)
        self._size_px = recipe.size_px or suits.size_px
        crop_px, pieces = (recipe.crop_px, 1) if recipe.crop_px else _pieces(suits, self._size_px)
        torch.manual_seed(recipe.seed)
        network = YoloNetwork(design)
        if start:
            load_weights(network, start)
        self.learner = Learner(network, device, recipe.learning_rate)
        samples = Samples(dataset, images, design.planes, design.channels, self._size_px)
        self._batches = Batches(samples, recipe, crop_px, self.rank, self._world)
        self._steps_per_epoch = pieces * len(images) / (recipe.batch * self._world)
        settings = recipe.model_dump(mode="json", exclude={"device", "compact"})
        built = msgspec.json.decode(msgspec.json.encode(design))
        self.identity = settings | built | {"images": len(images), "size_px": self._size_px}
        if self.rank == 0:
            weights = sum(each.numel() for each in network.parameters())
            log.info(
                f"training {design.architecture} ({weights:,} parameters) on {len(images):,} "
                f"images at {self._size_px} px, in pieces of {crop_px} px, on {device.type}"
            )

    @property
    def epoch(self) -> float:
        return self.learner.step / self._steps_per_epoch

    def steps(self) -> Iterator[None]:
        """Learn until the epochs or the minutes are used up, pausing after each step."""
        recipe, learner, device = self._recipe, self.learner, self._device
        total = math.ceil(recipe.epochs * self._steps_per_epoch)
        began = time.monotonic() - learner.seconds
        with progress("training", 100, "%") as bar:
            bar.disable = self.rank > 0
            for batch in self._loader(range(learner.step, total)):
                time_used = learner.seconds / 60 / (recipe.minutes or math.inf)
                if (done := self._agreed(max(learner.step / total, time_used))) >= 1:
                    return
                seed = np.random.SeedSequence([recipe.seed, learner.step, self.rank])
                torch.manual_seed(int(seed.generate_state(1)[0]))
                batch = Batch(*(each.to(device, non_blocking=True) for each in batch))
                loss = learner.learn(*vary(batch, learner.network.design.planes, recipe), done)
                learner.seconds = time.monotonic() - began
                if (percent := int(100 * done)) > bar.n or learner.step == total:
                    if not loss.isfinite():
                        raise InputError("training diverged; lower the learning rate")
                    bar.set_postfix_str(f"epoch {self.epoch:.0f}, loss {loss:.3f}", refresh=False)
                    bar.update(percent - bar.n)
                yield

    def export(self, path: Path) -> None:
        dataset = self._dataset
        source = dataset.about.description or dataset.file.absolute().parent.name
        network, compact = self.learner.average, self._recipe.compact
        suits, size_px = self._suits, self._size_px
        scale = TrainingScale(suits.image_px / size_px, float(suits.object_shares[0] * size_px))
        names, files = dataset.names, dataset.sensor
        export(network, path, names, size_px, source, compact, files=files, scale=scale)

    def validate(self, out: Path) -> Precision:
        """On a sample of `val`, leaving any earlier model at `out` alone."""
        interim = out.with_suffix(".interim.onnx")
        self.export(interim)
        try:
            some = self.val[:: math.ceil(len(self.val) / INTERIM_IMAGES)]
            return evaluate(interim, self._dataset, some)
        finally:
            interim.unlink()

    def _loader(self, steps: range) -> DataLoader[Batch]:
        """A CPU is better spent on the network than on preparing batches ahead."""
        on_gpu = self._device.type == "cuda"
        workers = max(min(THREADS // self._world, 6), 1) if on_gpu else 0
        if workers:
            cv2.setNumThreads(0)  # its pool would not survive the fork
        return DataLoader(
            self._batches, None, sampler=steps, num_workers=workers, pin_memory=on_gpu
        )

    def _agreed(self, done: float) -> float:
        """Processes that watch the clock must all go by the same one."""
        if self._world == 1 or not self._recipe.minutes:
            return done
        shared = torch.tensor(done, device=self._device)
        distributed.broadcast(shared, 0)
        return shared.item()


def _design(dataset: Dataset, suits: DataSummary, recipe: Recipe, start: Path | None) -> Design:
    if start:
        design = msgspec.structs.replace(read_card(start).design, classes=len(dataset.names))
        for key in recipe.model_fields_set & {"architecture", "without", "width", "planes"}:
            if getattr(recipe, key) != getattr(design, key):
                raise InputError(f"{start}: fine-tuning keeps its {key}, {getattr(design, key)}")
        return design
    planes = recipe.planes or suits.planes
    return Design(
        architecture=recipe.architecture or ("pfod-net" if planes == PLANES else "yolov8n"),
        channels=len(planes) or suits.channels,
        classes=len(dataset.names),
        planes=planes,
        width=recipe.width,
        without=recipe.without,
    )


def _pieces(suits: DataSummary, size_px: int) -> tuple[int, int]:
    """The side of the pieces that are trained on, and how many an epoch cuts from each image.

    Around a tiny object, a large piece is mostly ground: four small ones teach more for that work.
    """
    object_px = suits.object_shares[1] * size_px
    if object_px <= PIECE_PX / 8 and size_px >= PIECE_PX:
        return PIECE_PX // 2, 4
    return max(math.ceil(min(size_px, max(PIECE_PX, 2.5 * object_px)) / 32) * 32, 64), 1


@contextmanager
def _device(wanted: str) -> Iterator[torch.device]:
    """This process's device, in step with the others if `torchrun` started several."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("device 'cuda' is demanded, but PyTorch finds no GPU")
    device = torch.device("cpu")
    if wanted != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
