"""Decide how many workers there are, and which job gets the next one."""

import asyncio
from collections import deque
from collections.abc import Callable

from mmd.errors import ProcessError
from mmd.hooks.reply import Finished
from mmd.hooks.wasm.cache import MachineCode
from mmd.hooks.wasm.fork_server import ForkServer
from mmd.hooks.wasm.protocol import Job
from mmd.hooks.wasm.worker import Worker
from mmd.processes import Scope

MAX_WORKERS = 32
QUICK_WORKERS = 2
"""Workers kept free of slow jobs, so that one stuck module delays nobody."""
IDLE_SECONDS = 120
SPARE_SECONDS = 5
"""How long a worker beyond `QUICK_WORKERS` may be idle."""
START_SECONDS = 60


class WorkerPool:
    def __init__(self, scope: Scope, on_empty: Callable[[], None]) -> None:
        self._fork_server = ForkServer(scope)
        self._on_empty = on_empty
        self._workers: set[Worker] = set()
        self._starting: dict[Worker, asyncio.Task[None]] = {}
        self._idle: list[tuple[Worker, float]] = []  # since when, the longest idle first
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    def __len__(self) -> int:
        return sum(worker.alive for worker in self._workers)

    def warm(self) -> None:
        """Start a worker, unless there is one."""
        if not self._workers:
            self._add_worker()

    async def run(self, job: Job, code: MachineCode, stdin: bytes, timeout: float) -> Finished:
        """Run a job on the first free worker. The wait for it is not part of `timeout`."""
        worker = self._take_idle() or await self._wait_for_worker()
        try:
            try:
                return await worker.run(job, code, stdin, timeout)
            finally:
                self._release(worker)
                if job.run and len(self._workers) < QUICK_WORKERS:
                    self._scale_up()
        except ProcessError:
            # A job that killed its worker waits for the replacement, or repeats would kill all.
            if not worker.alive and self._starting:
                await asyncio.wait(self._starting.values(), return_when=asyncio.FIRST_COMPLETED)
            raise

    async def close(self) -> None:
        self._closed = True
        if self._sweep:
            self._sweep.cancel()
        self._fail_waiters(ProcessError("was stopped"))
        for worker in self._workers:
            worker.kill()
        self._fork_server.close()
        await asyncio.gather(*self._starting.values())

    def _take_idle(self) -> Worker | None:
        while self._idle:
            # Not the latest, which may still be making its next instance. Nor the oldest, so
            # that a pool that has grown shrinks again.
            worker, _ = self._idle.pop(-min(len(self._idle), 2))
            if worker.alive:
                return worker
            self._workers.discard(worker)
        return None

    async def _wait_for_worker(self) -> Worker:
        if self._closed:
            raise ProcessError("was stopped")
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self.warm()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():
                self._release(waiter.result())
            raise

    def _release(self, worker: Worker) -> None:
        if not worker.alive:
            self._workers.discard(worker)
            self._scale_up()
            return
        while self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(worker)
                return
        loop = asyncio.get_running_loop()
        self._idle.append((worker, loop.time()))
        self._sweep = self._sweep or loop.call_later(SPARE_SECONDS, self._stop_idle)

    def _scale_up(self) -> None:
        """Add workers for slow jobs only: a quick job ends long before a new worker is up."""
        slow = sum(worker.slow for worker in self._workers)
        wanted = min(QUICK_WORKERS + slow + min(slow, len(self._waiting)), MAX_WORKERS)
        for _ in range(wanted - len(self._workers)):
            self._add_worker()

    def _add_worker(self) -> None:
        if self._closed:
            return
        try:
            worker = Worker(self._fork_server, self._scale_up)
        except (OSError, ProcessError) as error:
            self._start_failed(ProcessError(f"got no worker: {error}"))
            return
        self._workers.add(worker)
        self._starting[worker] = asyncio.create_task(self._await_start(worker))

    async def _await_start(self, worker: Worker) -> None:
        try:
            await worker.started(START_SECONDS)
        except ProcessError as error:
            self._workers.discard(worker)
            stderr = error.stderr or str(self._fork_server.stderr)
            self._start_failed(ProcessError("got no worker: it did not start", stderr))
        else:
            self._release(worker)
        finally:
            del self._starting[worker]

    def _start_failed(self, error: ProcessError) -> None:
        if not self._workers:
            self._fail_waiters(error)

    def _fail_waiters(self, error: ProcessError) -> None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_exception(error)

    def _stop_idle(self) -> None:
        self._sweep = None
        loop = asyncio.get_running_loop()
        while self._idle:
            worker, since = self._idle[0]
            patience = SPARE_SECONDS if len(self._idle) > QUICK_WORKERS else IDLE_SECONDS
            if loop.time() < since + patience:
                self._sweep = loop.call_later(SPARE_SECONDS, self._stop_idle)
                return
            del self._idle[0]
            self._workers.discard(worker)
            worker.kill()
        if not self._workers:
            self._fork_server.close()
            self._on_empty()
