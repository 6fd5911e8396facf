"""The survey from start to finish, told to a person at a terminal."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from prismd.formats import envi
from prismd.formats.area import read_area
from prismd.formats.run_folder import EARLIER, RunFolder
from prismd.formats.verdicts import NAME as VERDICTS
from prismd.formats.verdicts import copy_verdicts, read_verdicts
from prismd.survey.changes import CHANGES, read_earlier
from prismd.survey.control import read_control
from prismd.survey.files import File, fail, list_files
from prismd.survey.findings import CHECKED, POOL, STATE, Findings, earlier_findings
from prismd.survey.job import Job
from prismd.survey.products import OF_A_FILE, OF_A_STRIP, PRODUCTS, write_products
from prismd.survey.report import write_report
from prismd.survey.run import examine_files
from prismd.survey.saved import SAVED, read_saved
from prismd.survey.survey import Site, Survey
from prismd.survey.tally import Tally
from prismd.text import printable

log = logging.getLogger(__name__)


def run_survey(
    job: Job,
    inputs: Sequence[Path],
    out: Path,
    *,
    site: str | None = None,
    area: Path | None = None,
    control: Path | None = None,
    compare: Path | None = None,
    verdicts: Path | None = None,
    strips: bool = False,
    scheduler: str | None = None,
) -> Survey:
    """Write all results. A file that fails is named in them, and in an `InputError` at the end."""
    files = list_files(inputs, out, aids=job.chain.aids)
    before, own = read_saved(out, out / EARLIER, compare), out / VERDICTS
    given_verdicts = read_verdicts(verdicts) if verdicts else {}
    known = Site(
        printable(site or files[0].path.absolute().parent.name),
        read_area(area) if area else None,
        read_control(control, [file.name for file in files]) if control else (),
        read_earlier(compare) if compare else None,
        before.namings() if before else (),
        (read_verdicts(own) if own.exists() else {}) | given_verdicts,
    )
    paths = [out / name for name in (*PRODUCTS, SAVED, "report.html")]
    paths += [file.folder / name for file in files for name in OF_A_FILE + OF_A_STRIP * strips]
    given = [*job.named_files(), *filter(None, [area, control]), *(file.path for file in files)]
    run = RunFolder(out, paths, [*given, *(each for p in given for each in envi.companions(p))])
    kept = {f: found for f in files if len(files) > 1 and (found := earlier_findings(job, f))}
    if given_verdicts:  # so that they outlast the table that they came in
        copy_verdicts(given_verdicts, own)
    run.begin({file.folder / name for file in kept for name in (*CHECKED, STATE, POOL)})
    done, failed = _examine(job, files, kept, scheduler)
    if not done:
        if (out / EARLIER).is_dir():
            log.warning("this run has no results; those of the one before are in %s", out / EARLIER)
        fail(failed)
    survey = Survey(job, done, failed, known, out)
    plan = write_products(survey, out, strips)
    write_report(survey, plan, out)
    run.complete()
    _conclude(survey, out)
    fail(failed)
    return survey


def _examine(
    job: Job, files: list[File], kept: dict[File, Findings], scheduler: str | None
) -> tuple[dict[File, Findings], dict[File, str]]:
    done: dict[File, Findings] = {}
    failed: dict[File, str] = {}
    waiting = [file for file in files if file not in kept]
    for file, outcome in chain(kept.items(), examine_files(job, waiting, scheduler)):
        count = f"[{len(done) + len(failed) + 1}/{len(files)}] " * (len(files) > 1)
        if isinstance(outcome, str):
            failed[file] = outcome
            if count:
                print(f"{count}{file.path}: failed", flush=True)
            continue
        done[file] = outcome
        again = " (done before)" * (file in kept)
        print(f"{count}{file.path}: {_tally(outcome)}{again} → {file.folder}", flush=True)
        if outcome.light.startswith("estimated"):
            print(f"The light was {outcome.light}.")
        if outcome.caution:
            log.warning("%s: %s", file.name, outcome.caution)
    return {f: done[f] for f in files if f in done}, {f: failed[f] for f in files if f in failed}


def _conclude(survey: Survey, out: Path) -> None:
    if survey.alignment and survey.alignment.settings:
        print(f"{survey.alignment.summary}. For the georeference stage:")
        print(*(f"  {line}" for line in survey.alignment.settings), sep="\n")
    if survey.changes is not None:
        counts = Counter(row["change"] for row in survey.changes)
        print("Since the earlier survey:", ", ".join(f"{counts[k]:,} {k}" for k in CHANGES))
    sure, doubtful = map(len, survey.tiers)
    found = f"{sure:,} candidate{'s' * (sure != 1)} and {doubtful:,} to review"
    print(f"{found} → {out / 'report.html'}", flush=True)
    for warning in survey.warnings:
        log.warning("%s", warning)


def _tally(found: Findings) -> str:
    tally = Tally(detections=len(found.detections))
    drops = sum(gap.reason == "dropped" for gap in found.gaps)
    for gap in found.gaps:
        if gap.reason != "dropped":
            tally.write(gap)
    return f"{tally}" + f"; lines were dropped in {drops} place{'s' * (drops > 1)}" * bool(drops)
