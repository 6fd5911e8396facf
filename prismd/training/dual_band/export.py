"""A recording's pairs: writing them for labelling, and measuring their band ratio."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prismd.errors import InputError
from prismd.formats.recording import Recorded, Recording, Role
from prismd.messages import Array, Frame, Range, Region, State
from prismd.pipeline.dual_band.pairing import Pairing, Pairs
from prismd.pipeline.dual_band.ranging import Ranging
from prismd.settings import suggest, validated
from prismd.training.dual_band.labelled import Notes, pair_file, write_pair
from prismd.training.dual_band.tracks import Proposals

NO_PAIR = "it holds no whole pair; were the lasers armed?"
RATIO_PAIRS, TILE, LEAST_RETURN = 100, 8, 0.25
"""The last is in pedestals: 4 counts of 255."""
Ranged = tuple[Frame, float | None, Pairs]
"""A pair, its range, and what made it."""


class _Settings(Pairing, Ranging):
    """What export needs of the stage's settings."""


def export_pairs(
    path: Path, out: Path, split: str, every: int, source: str | None, range_m: float | None
) -> Counter[str]:
    """Count the pairs that were `written`, were `already there` or had `no range`.

    A recording is one acquisition block. `range_m` serves where it holds no range.
    """
    (block, pairs), counts = _open(path, source), Counter[str]()
    if clash := [each for each in out.glob(f"images/*/{block}_*") if each.parent.name != split]:
        raise InputError(f"{clash[0].parent} already holds this recording, and a block stays whole")
    proposals = Proposals(out, block)
    for number, (pair, measured, maker) in enumerate(pairs):
        proposals.follow(pair, known := measured or range_m)
        if number % every:
            continue
        if not known:
            counts["no range"] += 1
        elif (image := pair_file(out, split, block, known, pair.seq)).exists():
            counts["already there"] += 1
        else:
            write_pair(image, pair.data, Notes(maker.setup, proposals.propose(pair.data)))
            counts["written"] += 1
    if not counts:
        raise InputError(f"{path}: {NO_PAIR}")
    if set(counts) == {"no range"}:
        raise InputError(f"{path}: no pair has a range; give one with --range")
    return counts


def band_ratios(path: Path, source: str | None, region: Region | None) -> Array:
    """905 nm over 808 nm in each tile of the region that is lit and not clipped."""
    tiles = []
    for pair, _, maker in islice(_open(path, source, band_ratio=1)[1], RATIO_PAIRS):
        (columns, rows), sensor = pair.size_px, pair.sensor
        x0, y0, x1, y1 = region or (columns // 4, rows // 4, 3 * columns // 4, 3 * rows // 4)
        if not (0 <= x0 <= x1 - TILE <= columns - TILE and 0 <= y0 <= y1 - TILE <= rows - TILE):
            raise InputError(f"--box needs {TILE} pixels a side, within {columns} × {rows}")
        if maker.setup["ambient"] == "false":
            raise InputError(f"{path}: daylight would count too; record with ambient = true")
        part = pair.data[:, y0:y1, x0:x1]
        clipped = maker.clipped()[y0:y1, x0:x1] | (part >= sensor.saturation)
        returns = np.where(~clipped, part / sensor.black_level - 1, np.nan)
        windows = sliding_window_view(returns, (TILE, TILE), (1, 2))[:, ::TILE, ::TILE]
        tiles.append(windows.mean(axis=(3, 4)).reshape(2, -1))
    if not tiles:
        raise InputError(f"{path}: {NO_PAIR}")
    means = np.mean(tiles, axis=0)
    if (usable := means.min(axis=0) > LEAST_RETURN).mean() < 0.5:
        raise InputError(f"{path}: most of the region is dark or clipped; change it or the gain")
    return np.asarray(means[1, usable] / means[0, usable])


def _open(path: Path, source: str | None, **fixed: float) -> tuple[str, Iterator[Ranged]]:
    """The block's name and its pairs. `fixed` replaces recorded settings."""
    recording = Recording(path)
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
    return block, _pairs(recording, source, stage, fixed)


def _pairs(
    recording: Recording, source: str, stage: dict[str, Any], fixed: dict[str, float]
) -> Iterator[Ranged]:
    """Each pair and its range as the stage had them, with any change that the operator made."""
    settings, latest = _settings(stage | fixed), None
    pairs = Pairs(settings)
    for role, _, message in (item for item in recording.items() if isinstance(item, Recorded)):
        if role is Role.INPUT and isinstance(message, Range):  # from any source
            latest = message
        elif message.source != source:
            continue
        elif role is Role.CHANGE and isinstance(message, State):
            if (changed := message.values.get("settings", {})).get("kind") == "dual-band":
                settings = pairs.settings = _settings(changed | fixed)
        elif role is Role.INPUT and isinstance(message, Frame):
            for pair in pairs.add(message):
                if isinstance(pair, Frame):
                    yield pair, settings.range_of(pair, latest)[0], pairs


def _settings(stage: dict[str, Any]) -> _Settings:
    return validated(_Settings, {key: stage[key] for key in stage.keys() & _Settings.model_fields})
