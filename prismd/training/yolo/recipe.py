"""The settings of one training run."""

from typing import Literal

from pydantic import Field

from prismd.settings import Settings


class Recipe(Settings):
    """What is left unset is chosen to suit the data, or taken from the model that is fine-tuned."""

    architecture: str | None = None
    """By default `pfod-net` for analyser images, and else `yolov8n`."""
    without: tuple[str, ...] = ()
    """Parts of the architecture to leave out."""
    width: float = Field(1.0, ge=0.1, le=4)
    """Multiplies the channels of every layer."""
    planes: tuple[str, ...] = ()
    """Which of the data set's planes the model takes."""
    size_px: int | None = Field(None, ge=32, le=8192)
    """What an image's longer side is resized to, in training and in use."""
    crop_px: int | None = Field(None, ge=64, le=2048, multiple_of=32)
    """The side of the pieces that are trained on."""
    epochs: int = Field(100, ge=1, le=100_000)
    """In each, as many pieces are seen as there are images; for tiny objects, four times that."""
    minutes: float | None = Field(None, gt=0)
    """Hurry the schedule, if need be, so that it ends in this time."""
    batch: int = Field(16, ge=2, le=4096)
    """For each process."""
    learning_rate: float = Field(0.002, gt=0, le=1)
    seed: int = Field(0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    zoom: float = Field(0.4, ge=0, le=0.9)
    """Images are enlarged or shrunk by up to this share."""
    gain: float = Field(0.4, ge=0, le=0.9)
    """Exposure is changed by up to this share."""
    haze: float = Field(0.5, ge=0, le=1)
    """The share of polarimetric images that are veiled by scattered light."""
    flip: bool = True
    """Mirror half of the images from left to right."""
    compact: bool = False
    """Store the weights as float16, which halves the file."""
