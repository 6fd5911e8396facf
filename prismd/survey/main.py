"""The survey from start to finish, told to a person at a terminal."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from prismd.formats.area import read_area
from prismd.survey.files import OUTPUTS, File, fail, list_files
from prismd.survey.findings import Findings, earlier_findings, is_review
from prismd.survey.job import Job
from prismd.survey.report import write_report
from prismd.survey.run import examine_files
from prismd.survey.survey import Survey
from prismd.survey.tally import Tally

log = logging.getLogger(__name__)


def run_survey(
    job: Job,
    inputs: Sequence[Path],
    out: Path,
    area: Path | None = None,
    scheduler: str | None = None,
) -> None:
    """Write all results. A file that fails is named in them, and in an `InputError` at the end."""
    files, outline = list_files(inputs, out, aids=job.chain.aids), read_area(area) if area else None
    done: dict[File, Findings] = {}
    failed: dict[File, str] = {}
    kept = {
        file: found for file in files if len(files) > 1 and (found := earlier_findings(job, file))
    }
    waiting = [file for file in files if file not in kept]
    for file, outcome in chain(kept.items(), examine_files(job, waiting, scheduler)):
        count = f"[{len(done) + len(failed) + 1}/{len(files)}] " * (len(files) > 1)
        if isinstance(outcome, str):
            failed[file] = outcome
            if count:
                print(f"{count}{file.path}: failed", flush=True)
            continue
        if not done:  # what an earlier run wrote must not pass for this one's
            for name in OUTPUTS:
                (out / name).unlink(missing_ok=True)
        done[file] = outcome
        again = " (done before)" * (file in kept)
        print(f"{count}{file.path}: {_tally(outcome)}{again} → {file.folder}", flush=True)
        if outcome.light.startswith("estimated"):
            print(f"The light was {outcome.light}.")
        for note in filter(None, [outcome.caution, *outcome.notes]):
            log.warning("%s: %s", file.name, note)
    failed = {file: failed[file] for file in files if file in failed}
    if done:
        survey = Survey(job, {file: done[file] for file in files if file in done}, failed, outline)
        survey.write(out)
        write_report(survey, out / "report.html")
        sure, doubtful = map(len, survey.tiers)
        counts = f"{sure:,} candidate{'s' * (sure != 1)} and {doubtful:,} to review"
        print(f"{counts} → {out / 'report.html'}")
    fail(failed)


def _tally(found: Findings) -> str:
    tally = Tally(detections=sum(not is_review(each) for each in found.sightings))
    drops = sum(gap.reason == "dropped" for gap in found.gaps)
    for gap in found.gaps:
        if gap.reason != "dropped":
            tally.write(gap)
    return f"{tally}" + f"; lines were dropped in {drops} place{'s' * (drops > 1)}" * bool(drops)
