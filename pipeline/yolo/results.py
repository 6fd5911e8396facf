"""What a search found, and what it could not examine, as messages."""

from collections.abc import Iterator, Sequence

from prismd.messages import Detection, Frame, Gap
from prismd.pipeline.yolo.detector import YoloResult
from prismd.pipeline.yolo.model import YoloModel


def detection(
    frame: Frame, box: Sequence[float], model: YoloModel, track: int | None = None
) -> Detection:
    x0, y0, x1, y1, score, label = box
    return Detection(
        source=frame.source,
        time_ns=frame.time_ns,
        seq=0,
        label=model.label(int(label)),
        score=round(score, 5),
        x=round((x0 + x1) / 2, 2),
        y=round((y0 + y1) / 2, 2),
        box=(round(x0, 2), round(y0, 2), round(x1, 2), round(y1, 2)),
        method="yolo",
        frame=frame.seq,
        track=track,
    )


def gaps(first: Frame, found: YoloResult, count: int = 1) -> Iterator[Gap]:
    if pixels := found.blind_pixels:
        yield first.gap("masked", "saturated or without data", count=count, pixels=pixels)
    if found.overflowed:
        detail = f"the limit of {len(found.boxes)} detections was reached; there may be more"
        yield first.gap("failed", detail, count=count)
