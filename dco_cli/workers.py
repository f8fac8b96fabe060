"""Running one function over many blocks of work, on this machine's threads or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dco_cli.errors import DcoError
from dco_cli.extras import require_extra

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CONNECT_S = 20.0  # how long to wait for a scheduler, and then for its first worker

Block = TypeVar("Block")
Result = TypeVar("Result")


class ClusterError(DcoError):
    """The cluster failed, not the data."""


@dataclass(frozen=True)
class Workers:
    """A pool of `count` threads or of Dask workers, with one way to hand out work to either."""

    executor: Executor
    count: int

    @property
    def are_local(self) -> bool:
        """Whether they are threads of this process, and so share its open files."""
        return isinstance(self.executor, ThreadPoolExecutor)

    def map(self, function: Callable[[Block], Result], blocks: Iterable[Block]) -> Generator[Result, None, None]:
        """Call `function` on each block, several at once, and yield the results in order.

        At most `count` blocks are begun ahead of the one that is awaited, which bounds the memory. Closing the
        generator waits for those that are begun.
        """
        begun: deque[Future[Result]] = deque()
        try:
            for block in blocks:
                begun.append(self.executor.submit(function, block))
                if len(begun) > self.count:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            wait(begun)  # the caller is about to delete what they write to

    def require_shared(self, paths: Iterable[Path]) -> None:
        """Refuse to go on unless a worker can read all these paths."""
        if unseen := self.executor.submit(_first_unseen, [path.absolute() for path in paths]).result():
            raise ClusterError(
                f"The cluster's workers cannot see {unseen}. They need the files and the work folder at the same "
                "paths as this machine, on a shared file system, and must run as the same user."
            )


def _first_unseen(paths: list[Path]) -> Path | None:
    return next((path for path in paths if not os.access(path, os.R_OK)), None)


@contextmanager
def open_workers(cluster: str | None, threads: int = CORES) -> Iterator[Workers]:
    """Connect to the Dask scheduler at the address `cluster` or, with none, start `threads` threads."""
    if cluster is None:
        with ThreadPoolExecutor(threads) as pool:
            yield Workers(pool, threads)
        return
    require_extra("dask", "--cluster")
    from distributed import Client, KilledWorker

    try:
        client = Client(cluster, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at '{cluster}': {error}. Give its address, such as tcp://HOST:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, CONNECT_S)
        except TimeoutError:
            raise ClusterError(f"The cluster at {cluster} has no workers. Start one: dask worker {cluster}") from None
        try:
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()))
        except KilledWorker:
            raise ClusterError(
                f"The workers at {cluster} keep dying on this work. See their logs, or give them more memory."
            ) from None
