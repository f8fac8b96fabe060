"""Several jobs at once, a bounded way ahead of their reader."""

import queue
import threading
from collections.abc import Callable, Generator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from dco_cli.data.files import Files
from dco_cli.data.sources.source import Job
from dco_cli.errors import DcoError
from dco_cli.progress import Advance

TRANSFERS = 4


def arrivals(
    jobs: list[Job], folder_of: Callable[[Job], Path], advance: Advance
) -> Generator[tuple[Job, Files], None, None]:
    """Jobs as they finish. At most `TRANSFERS` run ahead, which bounds the disk and memory that they take."""
    finished: queue.Queue[tuple[Job, Files | Exception]] = queue.Queue()
    stopped = threading.Event()

    def advance_or_stop(amount: float, status: str = "") -> None:
        if stopped.is_set():
            raise DcoError("The transfer was stopped.")
        advance(amount, status)

    def work(job: Job) -> None:
        try:
            folder_of(job).mkdir(parents=True, exist_ok=True)
            finished.put((job, job.fetch(folder_of(job), advance_or_stop)))
        except Exception as error:
            finished.put((job, error))

    # This pool's threads are daemons, so Ctrl-C does not wait for a stalled server.
    with ThreadPool(TRANSFERS) as pool:
        try:
            pool.map_async(work, jobs[:TRANSFERS], 1)
            for index in range(len(jobs)):
                job, outcome = finished.get()
                if isinstance(outcome, Exception):
                    raise outcome
                pool.map_async(work, jobs[TRANSFERS + index : TRANSFERS + index + 1])
                yield job, outcome
        finally:
            stopped.set()
