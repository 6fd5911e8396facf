"""Everything that flows from drivers through stages to subscribers.

Every `time_ns` is UTC, in nanoseconds since 1970. Positions in a frame are measured from the
top-left corner of its first pixel, so that pixel's centre is (0.5, 0.5).
"""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any  # keeps numpy out of a subscriber's start-up

Reason = Literal["dropped", "missing", "failed", "masked"]
Box = tuple[float, float, float, float]
Region = tuple[int, int, int, int]
"""x0, y0, x1, y1 in whole pixels, without the column x1 and the row y1."""


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An immutable value. Derive a changed one with `msgspec.structs.replace`."""


class Sensor(Record, frozen=True, kw_only=True):
    """What a frame's numbers mean. It seldom changes from frame to frame."""

    layout: Literal["line", "image", "mosaic", "planes"] = "line"
    """`line` is (samples, bands); `image` and `mosaic` are (rows, columns); `planes` is
    (planes, rows, columns)."""
    units: Literal["counts", "radiance", "reflectance", "unknown"] = "unknown"
    scale: float = 1.0
    """Stored values divided by this are in `units`."""
    saturation: float | None = None
    """Stored values at or above this are clipped."""
    ignore: float | None = None
    """The stored value that stands for no data."""
    black_level: float = 0.0
    wavelength_nm: tuple[float, ...] = ()
    """Of each band or plane, where known."""
    fwhm_nm: tuple[float, ...] = ()
    bad_bands: tuple[int, ...] = ()
    planes: tuple[str, ...] = ()
    """The name of each plane, such as `i0`, `i45`, `s0`, `dolp`, `aolp` or `808nm`."""
    mosaic_deg: tuple[tuple[float, float], tuple[float, float]] | None = None
    """Analyser angles of the frame's top-left 2×2 cell, after any offset or flip."""
    bayer: str | None = None
    """Colours of the top-left 2×2 cells of a colour mosaic, such as `RGGB`."""


class Optics(Record, frozen=True, kw_only=True):
    """The state that the devices confirmed for one exposure."""

    exposure_us: float | None = None
    gain_db: float | None = None
    wavelength_nm: float | None = None
    analyser_deg: float | None = None
    retardance_waves: float | None = None
    """Of a variable retarder in front of the analyser."""
    illuminator_nm: float | None = None
    """The laser that lit the frame; 0 for an ambient frame."""
    range_m: float | None = None
    cycle: int | None = None
    """Shared by the frames of one pass through a plan, or of one laser trigger."""
    step: int = 0
    """This frame's place among the `steps` frames of its cycle."""
    steps: int = 1
    doubt: str = ""
    """Why the frame may come from a stray trigger, and so from another state than this."""


class PlannedSensor(Sensor, frozen=True, kw_only=True):
    """What a driver's settings foretell, so that stages can refuse it before the first frame."""

    cycle: tuple[Optics, ...] = (Optics(),)
    """Of each frame in turn."""

    @classmethod
    def of(cls, sensor: Sensor | None, *cycle: Optics) -> Sensor | None:
        return sensor and cls(**structs.asdict(sensor), cycle=cycle)


class Event(Record, frozen=True, kw_only=True, tag=str.lower):
    """Something that happened at one source. Its lower-case class name is its wire topic."""

    source: str
    time_ns: int

    def state(self, name: str, /, **values: Any) -> "State":
        """A stage's report at this moment."""
        return State(source=self.source, time_ns=self.time_ns, name=name, values=values)


class Pose(Event, frozen=True, kw_only=True):
    """A navigation reading: WGS 84, height above sea level, and body angles from north-east-down.

    Whatever was not measured is None, as the position is without a fix.
    """

    lon: float | None = None
    lat: float | None = None
    altitude_m: float | None = None
    roll_deg: float | None = None
    pitch_deg: float | None = None
    heading_deg: float | None = None
    error_m: float | None = None


class Range(Event, frozen=True, kw_only=True):
    """A rangefinder reading; None where nothing valid came back."""

    range_m: float | None


class Frame(Event, frozen=True, kw_only=True):
    """One line or image. Nobody writes to `data` once the frame is made."""

    seq: int
    """Counts the source's frames, lost ones too. For a pushbroom it is the line number."""
    data: Array
    sensor: Sensor = Sensor()
    optics: Optics = Optics()
    pose: Pose | None = None

    @property
    def size_px(self) -> tuple[int, int]:
        """Columns and rows."""
        shape = self.data.shape
        return (shape[0], 1) if self.sensor.layout == "line" else (shape[-1], shape[-2])

    def gap(self, reason: Reason, detail: str, *, count: int = 1, **part: Any) -> "Gap":
        """Say that `count` frames from this one, or their `pixels` in `box`, were not examined."""
        gap = Gap.of(self.source, self.time_ns, self.seq, count, detail, reason)
        return structs.replace(gap, **part)


class Scores(Event, frozen=True, kw_only=True):
    """How target-like each pixel of frame `seq` is: (rows, columns, labels), NaN if unexamined."""

    seq: int
    labels: tuple[str, ...]
    data: Array
    targets: Array | None = None
    """(labels, bands): the spectra that were sought, as this frame would show them."""


class Detection(Event, frozen=True, kw_only=True):
    """One object. `x` and `y` are its strongest point, and `box` is (x0, y0, x1, y1)."""

    seq: int
    """Counts published detections up by one. Stages leave it at 0."""
    label: str
    score: float
    x: float
    y: float
    box: Box
    method: str = ""
    frame: int | None = None
    """The `seq` of the frame in which the object was last seen."""
    frame_px: tuple[int, int] | None = None
    """That frame's columns and rows, where a later stage has changed them."""
    pixels: int | None = None
    track: int | None = None
    lon: float | None = None
    lat: float | None = None
    error_m: float | None = None
    details: dict[str, Any] | None = None
    """Plain JSON values that are particular to the method."""


class Gap(Event, frozen=True, kw_only=True):
    """Frames `first` to `first + count`, or some of their pixels, were not examined.

    A `count` of 0 marks a loss of unknown length just before frame `first`.
    """

    first: int
    count: int
    reason: Reason
    detail: str = ""
    pixels: int | None = None
    """How many pixels were left out, where the rest of the frames was examined."""
    box: Box | None = None
    """Encloses those pixels."""

    @classmethod
    def of(
        cls,
        source: str,
        time_ns: int,
        first: int,
        count: int,
        detail: str,
        reason: Reason = "missing",
    ) -> "Gap":
        """For frames that are not at hand. `Frame.gap` is for those that are."""
        return cls(
            source=source, time_ns=time_ns, first=first, count=count, reason=reason, detail=detail
        )

    def __str__(self) -> str:
        if not self.count:
            return f"{self.source}: a gap before frame {self.first}: {self.detail}"
        part = f"{self.pixels} pixels of " if self.pixels else ""
        span = f"{self.first} to {self.first + self.count - 1}"
        return f"{self.source}: {part}frames {span} not examined ({self.reason}): {self.detail}"


class Idle(Event, frozen=True, kw_only=True):
    """The source is well but has had nothing to send for a while: deliver what is held back."""


class State(Event, frozen=True, kw_only=True):
    """A device or stage reports about itself, in plain JSON values.

    A text under `problem` needs an operator, until the next state of this name is without it.
    """

    name: str
    values: dict[str, Any]


Message = Frame | Scores | Detection | Gap | Pose | Range | Idle | State
