"""Examining a survey's files, here or on a Dask cluster."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prismd.errors import InputError, explain
from prismd.extras import needing
from prismd.survey.files import File
from prismd.survey.findings import Findings, examine_file
from prismd.survey.job import Job

log = logging.getLogger(__name__)


def examine_files(
    job: Job, files: Sequence[File], scheduler: str | None
) -> Iterator[tuple[File, Findings | str]]:
    """Each file's findings as they become known, or why it has none.

    Dask hands a lost worker's file to another. All must see the same paths.
    """
    tasks = {file: (job, file.path.absolute(), file.folder.absolute()) for file in files}
    if not scheduler:
        yield from ((file, _attempt(*task)) for file, task in tasks.items())
        return
    with needing("cluster", "--scheduler"):
        from distributed import Client, as_completed
    try:
        client: Any = Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"found no Dask scheduler at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            log.info("waiting for a worker to join %s", scheduler)
        futures = {client.submit(_attempt, *task, pure=False): file for file, task in tasks.items()}
        for future in as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            try:
                yield futures[future], future.result()
            except Exception as error:  # it killed every worker that tried, or the scheduler left
                yield futures[future], explain(error)


def _attempt(job: Job, path: Path, folder: Path) -> Findings | str:
    try:
        return examine_file(job, path, folder)
    except Exception as error:  # whatever is wrong with this file, the others must finish
        log.debug("%s failed", path, exc_info=True)
        return explain(error)
