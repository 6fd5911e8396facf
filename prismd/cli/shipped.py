"""The configs that come with prismd."""

import shutil
from pathlib import Path

from prismd.errors import InputError

FOLDER = Path(__file__).parents[1] / "configs"


def shipped_config(rig: str, prefix: str = "") -> Path:
    names = [path.stem.removeprefix(prefix) for path in sorted(FOLDER.glob(f"{prefix}*.toml"))]
    if rig.removeprefix(prefix) not in names:
        raise InputError(f"there is no rig {rig!r}; choose from {', '.join(names)}")
    return FOLDER / f"{prefix}{rig.removeprefix(prefix)}.toml"


def copy_config(config: Path, to: Path) -> list[Path]:
    """Copy it with the targets, calibrations and models that it names. Nothing is overwritten."""
    from prismd.formats.envi import companions
    from prismd.settings import leaves, read_toml

    if to.exists():
        raise InputError(f"{to} exists already; choose another name with --out")
    names = dict.fromkeys(map(str, leaves(read_toml(config))))
    needed = [name for name in names if not Path(name).is_absolute() and (FOLDER / name).is_file()]
    files = [each for name in needed for each in (FOLDER / name, *companions(FOLDER / name))]
    copies = {config: to} | {each: to.parent / each.relative_to(FOLDER) for each in files}
    written = []
    for original, copy in copies.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            written.append(shutil.copyfile(original, copy))
    return written
