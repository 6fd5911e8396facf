"""A stage's settings together with the files that they name, so that they work anywhere."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.writing import write_atomically
from prismd.pipeline.stage import StageSettings
from prismd.settings import validated, with_leaves
from prismd.text import printable

FILE = "$file"
MAX_FILE_BYTES = 2_000_000_000
_NAME = re.compile(r"files/[0-9a-f]{16}/(?!\.\.?$)[^/\0]+")


@dataclass(frozen=True)
class Bundle:
    settings: dict[str, Any]
    """Plain JSON values, with `{"$file": NAME}` for each path."""
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, settings: StageSettings) -> "Bundle":
        """The files are read now, so that editing them later changes nothing."""
        files: dict[str, bytes] = {}

        def pack(value: Any) -> Any:
            return refer(value, files) if isinstance(value, Path) and value.is_file() else value

        return cls(to_jsonable_python(with_leaves(settings.model_dump(), pack)), files)

    def unpacked(self, folder: Path) -> dict[str, Any]:
        """The settings as in a config, with their files written below `folder`."""

        def unpack(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            name = str(value[FILE])
            if name not in self.files or not _NAME.fullmatch(name):
                raise InputError(f"the stored copy of {Path(name).name} is damaged or missing")
            for each, data in self.files.items():
                beside = _NAME.fullmatch(each) and Path(each).parent == Path(name).parent
                if beside and not (folder / each).exists():
                    write_atomically(folder / each, data)
            return folder / name

        return dict(with_leaves(self.settings, unpack, FILE))

    def opened(self, folder: Path) -> StageSettings:
        return validated(StageSettings, self.unpacked(folder))


def refer(path: Path, files: dict[str, bytes]) -> dict[str, str]:
    """Add a file and its companions to `files`, and return what stands for it in settings."""
    paths = path, *envi.companions(path)
    if sum(each.stat().st_size for each in paths) > MAX_FILE_BYTES:
        raise InputError(f"{path}: a stage's file may have {MAX_FILE_BYTES / 1e9:g} GB at most")
    group = {printable(each.name): each.read_bytes() for each in paths}
    digest = hashlib.sha256()
    for each in sorted(group):
        digest.update(group[each])
    folder = f"files/{digest.hexdigest()[:16]}"
    files |= {f"{folder}/{each}": data for each, data in group.items()}
    return {FILE: f"{folder}/{printable(path.name)}"}


def readable(value: Any) -> Any:
    """Settings with each file shown by its own name."""
    return with_leaves(value, lambda v: Path(v[FILE]).name if isinstance(v, dict) else v, FILE)
