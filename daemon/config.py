"""A rig's TOML file."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, SerializeAsAny, StringConstraints, model_validator

from prismd.bus import DEFAULT_ENDPOINT
from prismd.drivers.driver import Driver
from prismd.pipeline.stage import StageSettings
from prismd.settings import ConfigPath, Settings, read_toml, validated
from prismd.web.settings import LiveView

SourceName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")]


class Source(Settings):
    driver: SerializeAsAny[Driver]
    stages: tuple[SerializeAsAny[StageSettings], ...] = ()
    """In the order in which frames pass through them."""
    queue_mb: float = Field(128, gt=0, le=65_536)
    """Room for a live device's frames while the stages are busy; then the oldest are dropped."""
    queue_s: float = Field(10, gt=0, le=3_600)
    """A live device's frame is dropped once it has waited this long."""


class Publish(Settings):
    endpoint: str | None = DEFAULT_ENDPOINT
    """Where subscribers connect."""
    wait_for: int = Field(0, ge=0)
    """Start the drivers only once this many subscribers have joined."""


class Logging(Settings):
    folder: ConfigPath | None = None
    """For the log of detections. By default it is below `~/.local/state/prismd`."""


class RecordSettings(Settings):
    folder: ConfigPath | None = None
    """Where recordings go. With a folder here, recording starts with the daemon."""
    at_start: bool = True
    """False leaves it to `prismd ctl record start`."""
    after: tuple[str, ...] = ()
    """Also record the frames that leave these stages, such as `stokes`, for `prismd export`."""
    compress: bool = True
    """Compress frames without loss, whenever the processor has time for it."""
    part_mb: float = Field(2_000, ge=0.01, le=1e6)
    """A recording in a folder goes on in a new file at this size."""
    reserve_mb: float | None = Field(None, ge=0, le=1e12)
    """Recording stops with this much of the disk free: by default 5%, and at most 1,000 MB."""


class Metrics(Settings):
    enabled: bool = True
    """Serve Prometheus metrics."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int | None = Field(None, ge=0, le=65_535)
    """By default 7451, or any free port while another daemon has that one."""


class Remote(Settings):
    """Endpoints for ground stations. They are encrypted, and admit only holders of a key."""

    keys: ConfigPath
    """The `rig` folder that `prismd keys` made."""
    publish: str | None = "tcp://*:7460"
    """Where stations subscribe."""
    control: str | None = None
    """Where `prismd ctl` connects, such as `tcp://*:7461`."""
    frames: str | None = None
    """Where stations ask for frames, such as `tcp://*:7462`."""


class Rig(Settings):
    sources: dict[SourceName, Source] = Field(min_length=1)
    """Each has a driver and stages. Its name ends the topic of its messages."""
    publish: Publish = Publish()
    log: Logging = Logging()
    record: RecordSettings = RecordSettings()
    metrics: Metrics = Metrics()
    view: LiveView = LiveView()
    remote: Remote | None = None

    @model_validator(mode="after")
    def _lasers_keep_exposures_fixed(self) -> Self:
        drivers = [source.driver for source in self.sources.values()]
        if any(d.emits for d in drivers) and any(getattr(d, "auto_exposure", 0) for d in drivers):
            raise ValueError("a rig with lasers can't have auto_exposure")
        return self


def load_rig(path: Path) -> Rig:
    return validated(Rig, read_toml(path), path)
