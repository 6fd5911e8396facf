"""Text from outside: small files of it, and file names in any encoding."""

import atexit
import shutil
import tempfile
from pathlib import Path

from prismd.errors import InputError

_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def read_text(path: Path, most_mb: int) -> str:
    """UTF-8. The size is checked by reading, since a pipe or a device states none."""
    with path.open("rb") as file:
        data = file.read((most_mb << 20) + 1)
    if len(data) > most_mb << 20:
        raise InputError(f"{path}: it has over {most_mb} MB; is this the right file?")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: it must be saved as UTF-8 text") from None


def printable(text: str) -> str:
    """Fit to be saved: each byte of a file's name that is not UTF-8 is read as Latin-1."""
    return text.translate(_AS_LATIN_1)


def utf8_path(path: Path) -> Path:
    """The same file for GDAL, which takes only UTF-8: through a link, if need be."""
    if printable(str(path := path.absolute())) == str(path):
        return path
    folder = Path(tempfile.mkdtemp(prefix="prismd-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "parent").symlink_to(path.parent)
    if printable(path.name) == path.name:
        return folder / "parent" / path.name
    (link := folder / f"_{printable(path.name)}").symlink_to(path)
    return link
