"""The stages that files go through: a config's, with the command line's changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from prismd.errors import InputError
from prismd.messages import Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.stage import StageSettings
from prismd.settings import read_toml, suggest, validated

Table = dict[str, Any]

EXCLUSIVE_KEYS = {"ground_m", "dem", "height_m"}, {"fov_deg", "focal_length_mm", "pixel_pitch_um"}
SPECTRA = "targets", "classes", "reject"


def choose_source(config: Path | None, wanted: str | None = None) -> tuple[str, Table]:
    """The one named, or else the first with a spectral stage, or with any. It needs no driver."""
    if not config:
        return "", {"stages": []}
    try:
        sources = {k: _lower(v) for k, v in _lower(read_toml(config))["sources"].items()}
        for source in sources.values():
            stages = map(_lower, source.get("stages", ()))
            source["stages"] = [each | {"kind": each["kind"].lower()} for each in stages]
        staged = [name for name, source in sources.items() if source["stages"]]
        spectral = (n for n in staged if any(s["kind"] == "spectral" for s in sources[n]["stages"]))
        name = wanted or next(spectral, staged[0])
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"{config}: it needs [[sources.NAME.stages]], each with a kind") from None
    if name not in staged:
        raise InputError(f"{config}: no source {name!r} has stages; {suggest(name, staged)}")
    return name, sources[name]


def file_stages(config: Path | None, source: Table, **changes: Table) -> list[StageSettings]:
    """`changes` are by kind. They add a stage that is missing, and so does having no detector."""
    tables, spectral = list(source["stages"]), changes.setdefault("spectral", {})
    kinds = {table["kind"] for table in tables}
    if changes.get("calibrate") or "calibrate" in kinds:
        for table in *(t for t in tables if "calibrate" not in kinds), spectral:
            if "saturation" in table:  # it speaks of raw values
                changes.setdefault("calibrate", {})["saturation"] = table.pop("saturation")
    added = {kind for kind, change in changes.items() if change} - kinds
    if kinds | added <= {"calibrate", "georeference"}:
        added.add("spectral")
    for kind in sorted(added):
        placing = [table["kind"] == "georeference" for table in tables]
        tables.insert(0 if kind == "calibrate" else [*placing, True].index(True), {"kind": kind})
    return [_changed(table, changes.get(table["kind"], {}), config) for table in tables]


def before_detector(config: Path | None, references: Table) -> FileChain:
    stages = file_stages(config, choose_source(config)[1], calibrate=references)
    return FileChain([*takewhile(lambda each: each.kind != "spectral", stages)])


@contextmanager
def calibration(white: Path | None, dark: Path | None, white_reflectance: float) -> Iterator[Any]:
    """The `calibrate` stage for these references, if there is one."""
    from prismd.formats.sequence import as_reference

    with as_reference(white) as white, as_reference(dark) as dark:
        table = {"white": white, "dark": dark, "white_reflectance": white_reflectance}
        stage = {"kind": "calibrate"} | table
        yield validated(StageSettings, stage).build() if white or dark else None


def camera_of(config: Path | None, source: Table) -> Sensor | None:
    """What the source's driver, if it has one, says of its frames."""
    from prismd.drivers.driver import Driver

    return validated(Driver, source["driver"], config).sensor() if "driver" in source else None


def is_yolo(model: Path) -> bool:
    from prismd.pipeline.onnx_model import OnnxModel

    return OnnxModel(model, "cpu").kind in (None, "yolo")


def _changed(table: Table, changes: Table, config: Path | None) -> StageSettings:
    replaced = {key for keys in EXCLUSIVE_KEYS if keys & changes.keys() for key in keys}
    merged = {key: value for key, value in table.items() if key not in replaced}
    merged |= {k: v.absolute() if isinstance(v, Path) else v for k, v in changes.items()}
    # A typed spectrum may end in #NAME, and is then not the name of a file.
    spectra = {k: _absolute(merged.pop(k)) for k in SPECTRA if k in changes}
    return validated(StageSettings, merged, config if table.keys() - {"kind"} else None).model_copy(
        update=spectra
    )


def _absolute(paths: Any) -> Any:
    if isinstance(paths, dict):
        return {label: _absolute(each) for label, each in paths.items()}
    return tuple(map(Path.absolute, paths))


def _lower(table: Table) -> Table:
    return {key.lower(): value for key, value in table.items()}
