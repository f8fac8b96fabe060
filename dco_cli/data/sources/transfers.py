"""Several jobs at once, a bounded way ahead of their reader."""

import queue
import threading
from collections.abc import Callable, Generator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from dco_cli.data.files import Files
from dco_cli.data.sources.source import Job
from dco_cli.disk import writing
from dco_cli.errors import DcoError
from dco_cli.progress import Advance

TRANSFERS = 4


def arrivals(
    jobs: list[Job], folder_of: Callable[[Job], Path], advance: Advance
) -> Generator[tuple[Job, Files], None, None]:
    """Jobs as they finish. At most `TRANSFERS` run ahead, which bounds the disk and memory that they take.

    The jobs of one server queue start in order, and no more at once than it has places. So after an interruption,
    those whose requests are still in that queue are taken up before any new one joins it.
    """
    finished: queue.Queue[tuple[Job, Files | Exception]] = queue.Queue()
    stopped = threading.Event()
    waiting = list(jobs)
    running: list[Job] = []

    def advance_or_stop(amount: float, status: str = "") -> None:
        if stopped.is_set():
            raise DcoError("The transfer was stopped.")
        advance(amount, status)

    def work(job: Job) -> None:
        try:
            folder = folder_of(job)
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
            finished.put((job, job.fetch(folder, advance_or_stop)))
        except Exception as error:
            finished.put((job, error))

    def has_place(job: Job) -> bool:
        return job.queue is None or sum(other.queue == job.queue for other in running) < job.queue.places

    def start_more(pool: ThreadPool) -> None:
        while len(running) < TRANSFERS and (job := next(filter(has_place, waiting), None)):
            waiting.remove(job)
            running.append(job)
            pool.apply_async(work, [job])

    # This pool's threads are daemons, so Ctrl-C does not wait for a stalled server.
    with ThreadPool(TRANSFERS) as pool:
        try:
            start_more(pool)
            while running:
                job, outcome = finished.get()
                if isinstance(outcome, Exception):
                    raise outcome
                running.remove(job)
                start_more(pool)
                yield job, outcome
        finally:
            stopped.set()
