"""`verdicts.csv`: what operators have said of candidates. People may edit it while it is in use."""

import fcntl
import io
import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from prismd.errors import InputError
from prismd.formats.places import Row, write_rows
from prismd.formats.table import read_records, read_text
from prismd.formats.writing import write_atomically

NAME, VERSION, MAX_NOTE = "verdicts.csv", "1", 2_000
SAID = "verdict", "note", "who", "when"
COLUMNS = "id", "name", *SAID, "lon", "lat", "version"
WORDS = {"true": "true t yes y 1", "false": "false f no n 0", "unsure": "unsure u maybe ?"}
_MEANINGS = {word: verdict for verdict, words in WORDS.items() for word in words.split()}


def read_verdicts(path: Path) -> dict[str, Row]:
    """By id, from any table or GeoJSON with `id` and `verdict`. Other columns are kept."""
    if path.suffix.lower() in (".geojson", ".json"):
        try:
            features = msgspec.json.decode(read_text(path))["features"]
            given = [
                {k.lower(): "" if v is None else str(v) for k, v in f["properties"].items()}
                for f in features
            ]
            records = [(f"{path}: {row['id']}", row | {"verdict": row["verdict"]}) for row in given]
        except (AttributeError, LookupError, TypeError, msgspec.DecodeError):
            raise InputError(f"{path}: its features must have an id and a verdict") from None
    else:
        records = read_records(path, ("id", "verdict"))
    found: dict[str, Row] = {}
    for place, row in records:
        cells = {key: re.sub(r"^'(?=\s*[-+=@])", "", cell) for key, cell in row.items() if key}
        row = dict.fromkeys(SAID, "") | cells
        if (version := row.get("version", "")) not in ("", VERSION, f"{VERSION}.0"):
            raise InputError(f"{place}: it has version {version}; this prismd reads {VERSION}")
        row["verdict"] = _meaning(row["verdict"], f"{place}: ")
        said = row["verdict"] or row["note"]
        if said and found.setdefault(row["id"].lower(), row)["verdict"] != row["verdict"]:
            raise InputError(f"{place}: {row['id']!r} has another verdict above")
    return found


def _meaning(word: str, place: str = "") -> str:
    if word and word.lower() not in _MEANINGS:
        raise InputError(f"{place}a verdict is true, false or unsure, not {word[:40]!r}")
    return _MEANINGS.get(word.lower(), "")


def verdict_on(candidate: Row, verdict: str, note: str, who: str) -> Row:
    if max(len(note), len(who)) > MAX_NOTE:
        raise InputError(f"a note or a name may have at most {MAX_NOTE:,} characters")
    when = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    texts = (re.sub(r"[\x00-\x1f\x7f]", " ", text).strip() for text in (note, who))
    said = dict(zip(SAID, (_meaning(verdict), *texts, when), strict=True))
    return {key: candidate.get(key) for key in ("id", "name", "lon", "lat")} | said


def copy_verdicts(given: dict[str, Row], path: Path) -> None:
    """Without the other columns of the table that they came in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    own = {key: {c: row[c] for c in COLUMNS if c in row} for key, row in given.items()}
    save_verdicts(path, own)


def save_verdicts(path: Path, changes: dict[str, Row]) -> dict[str, Row]:
    """Merge them into the file as it is now, and return all. They are on the disk by then."""
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rows = read_verdicts(path) if path.exists() else {}
        for key, change in changes.items():
            rows[key] = rows.get(key, {}) | change | {"version": VERSION}
        rows = {key: row for key, row in rows.items() if row["verdict"] or row["note"]}
        columns = dict.fromkeys([*COLUMNS, *(key for row in rows.values() for key in row)])
        write_rows(text := io.StringIO(), [*columns], (columns | row for row in rows.values()))
        write_atomically(path, text.getvalue().encode("utf-8-sig"), durable=True)
    return rows
