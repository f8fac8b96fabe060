"""Several downloads at once, a bounded way ahead of their reader.

`Workers.map` cannot serve here. It gives results in order, so one request in a server's queue would hold up the rest
for hours. And it waits for the work that it has begun, so Ctrl-C would hang on a stalled server.
"""

import queue
import threading
from collections.abc import Callable, Generator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from dco_cli.data.files import Files
from dco_cli.data.sources.source import Download
from dco_cli.errors import DcoError
from dco_cli.progress import Advance
from dco_cli.storage.disk import writing

TRANSFERS = 4


def arrivals(
    downloads: list[Download], folder_of: Callable[[Download], Path], advance: Advance
) -> Generator[tuple[Download, Files], None, None]:
    """Run the downloads, and yield each with its files as it finishes.

    At most `TRANSFERS` run ahead of the reader, which bounds the disk and memory that they take.

    The downloads of one server queue start in order, and no more at once than it has places. So after an interruption,
    those whose requests are still in that queue are taken up before any new one joins it.
    """
    finished: queue.Queue[tuple[Download, Files | Exception]] = queue.Queue()
    stopped = threading.Event()
    waiting = list(downloads)
    running: list[Download] = []

    def advance_or_stop(amount: float, status: str = "") -> None:
        if stopped.is_set():
            raise DcoError("The transfer was stopped.")
        advance(amount, status)

    def work(download: Download) -> None:
        try:
            folder = folder_of(download)
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
            finished.put((download, download.fetch(folder, advance_or_stop)))
        except Exception as error:
            finished.put((download, error))

    def has_place(download: Download) -> bool:
        if download.queue is None:
            return True
        taken = sum(other.queue == download.queue for other in running)
        return taken < download.queue.places

    def start_more(pool: ThreadPool) -> None:
        while len(running) < TRANSFERS and (download := next(filter(has_place, waiting), None)):
            waiting.remove(download)
            running.append(download)
            pool.apply_async(work, [download])

    # This pool's threads are daemons, so Ctrl-C does not wait for a stalled server.
    with ThreadPool(TRANSFERS) as pool:
        try:
            start_more(pool)
            while running:
                download, outcome = finished.get()
                if isinstance(outcome, Exception):
                    raise outcome
                running.remove(download)
                start_more(pool)
                yield download, outcome
        finally:
            stopped.set()
