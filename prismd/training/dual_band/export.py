"""Writing a recording's pairs for labelling."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prismd.errors import InputError
from prismd.formats.recording import Recorded, Recording, Role
from prismd.messages import Frame, Range, State
from prismd.pipeline.dual_band.pairing import Pairing, Pairs
from prismd.pipeline.dual_band.ranging import Ranging
from prismd.settings import suggest, validated
from prismd.training.dual_band.labelled import pair_file, write_pair


class _Settings(Pairing, Ranging):
    """What export needs of the stage's settings."""


def export_pairs(
    path: Path, out: Path, split: str, every: int, source: str | None, range_m: float | None
) -> Counter[str]:
    """Count the pairs that were `written`, were `already there` or had `no range`.

    A recording is one acquisition block. `range_m` serves where it holds no range.
    """
    recording, counts = Recording(path), Counter[str]()
    if not recording.header:
        raise InputError(f"{path}: the recording's settings are damaged")
    sources = recording.header.sources
    rigs = [name for name, each in sources.items() if each.driver.get("kind") == "dual-band"]
    if not rigs:
        raise InputError(f"{path}: no dual-band rig was recorded")
    if source not in rigs and (source or len(rigs) > 1):
        raise InputError(
            f"{path}: name the dual-band rig with --source; {suggest(source or '', rigs)}"
        )
    source = source or rigs[0]
    stage = next((each for each in sources[source].stages if each.get("kind") == "dual-band"), {})
    block = re.sub(r"[^\w-]", "-", f"{recording.header.name}-{source}")
    if clash := [each for each in out.glob(f"images/*/{block}_*") if each.parent.name != split]:
        raise InputError(f"{clash[0].parent} already holds this recording, and a block stays whole")
    for number, (pair, measured) in enumerate(_pairs(recording, source, stage)):
        if number % every:
            continue
        if not (known := measured or range_m):
            counts["no range"] += 1
        elif (image := pair_file(out, split, block, known, pair.seq)).exists():
            counts["already there"] += 1
        else:
            write_pair(image, pair.data)
            counts["written"] += 1
    if not counts:
        raise InputError(f"{path}: it holds no whole pair; were the lasers armed?")
    if set(counts) == {"no range"}:
        raise InputError(f"{path}: no pair has a range; give one with --range")
    return counts


def _pairs(
    recording: Recording, source: str, stage: dict[str, Any]
) -> Iterator[tuple[Frame, float | None]]:
    """Each pair and its range as the stage had them, with any change that the operator made."""
    settings, latest = _settings(stage), None
    pairs = Pairs(settings)
    for role, _, message in (item for item in recording.items() if isinstance(item, Recorded)):
        if role is Role.INPUT and isinstance(message, Range):  # from any source
            latest = message
        elif message.source != source:
            continue
        elif role is Role.CHANGE and isinstance(message, State):
            if (changed := message.values.get("settings", {})).get("kind") == "dual-band":
                settings = pairs.settings = _settings(changed)
        elif role is Role.INPUT and isinstance(message, Frame):
            for pair in pairs.add(message):
                if isinstance(pair, Frame):
                    yield pair, settings.range_of(pair, latest)[0]


def _settings(stage: dict[str, Any]) -> _Settings:
    return validated(_Settings, {key: stage[key] for key in stage.keys() & _Settings.model_fields})
