"""Runs a table of tasks, phase by phase, on the calling thread and a pool of helpers.

All of it is generated code, so a whole training step is one call with the GIL released. Helpers spin
between phases and for a moment after a run, then sleep; the caller never waits for one to wake.
"""

from __future__ import annotations

import copy
import ctypes
import os
import platform
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from cntk_bridge.backends.cpu.autotuner import Autotuner
from cntk_bridge.backends.cpu.cores import usable_cores
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler.ir.dtypes import BOOL, INT32, INT64, PTR
from cntk_bridge.jit import loader
from cntk_bridge.jit.llvm import Cell, LlvmFunction, Memory, Val

# A task is four words: code, arguments, its number, and how many its step has.
# A phase is five: its first task, the end of its tasks, whether it is worth sharing, the address of a
# flag or 0, and the phase to go back to if that flag is set.
# The words of the shared board are a cache line apart. UNCLAIMED holds (end << 32) + first.
_UNCLAIMED, _FINISHED, _TASKS, _RUNNING, _BOARD_WORDS = 0, 16, 32, 48, 64
_IDLE_SPINS, _SPINS_PER_YIELD = 40_000, 1024
_HUGE_PAGE = 2 << 20
# A job's header has its tasks, its phases, their number, its scratch, its first phase, and where it ended.
_FIRST_PHASE, _END = 4, 5
# A pause is a phase that always goes this far beyond the phase after it, which ends the run.
_PAUSED = 1 << 40
_SET_FLAG = ctypes.c_int64(1)


def _read(board: Memory, word: int) -> Val:
    return board.pointer.f.define(f"load atomic i64, {board.at(word)} acquire, align 8", INT64)


def _write(board: Memory, word: int, value: Val) -> None:
    value.f.line(f"store atomic {value}, {board.at(word)} release, align 8")


def _pause(spins: Cell) -> None:
    """Wait a moment. Now and then offer the core, which on a busy machine the awaited thread may need."""
    f = spins.like.f
    spins.set(spins.get() + 1)
    if platform.machine().lower() in ("x86_64", "amd64"):
        f.call("llvm.x86.sse2.pause", [])
    with f.when((spins.get() % _SPINS_PER_YIELD).eq(0)):
        f.call("SwitchToThread" if os.name == "nt" else "sched_yield", [], f.const(0, INT32))


def _perform(tasks: Val, number: Val, scratch: Val) -> None:
    task = Memory(tasks, INT64).offset(number * 4)
    pointers = Memory(task.pointer, PTR)
    tasks.f.call(pointers[0], [pointers[1], task[2], task[3], scratch])


def _claim(board: Memory, scratch: Val, from_end: bool) -> Val:
    """Try to perform one unclaimed task, and say if there was any.

    The caller takes from the front and helpers from the end, so data tends to stay with one core.
    """
    f = scratch.f
    word = _read(board, _UNCLAIMED)
    first, end = word & 0xFFFFFFFF, word >> 32
    with f.when(first < end):
        taken = word - (1 << 32) if from_end else word + 1
        swap = f.define(f"cmpxchg {board.at(_UNCLAIMED)}, {word}, {taken} acq_rel acquire", BOOL)
        with f.when(f.define(f"extractvalue {{i64, i1}} {swap.text}, 1", BOOL)):
            _perform(Memory(board.at(_TASKS), PTR)[0], end - 1 if from_end else first, scratch)
            f.define(f"atomicrmw add {board.at(_FINISHED)}, i64 1 acq_rel", INT64)
    return first < end


@cache
def _leader() -> Callable[[int, int], None]:
    f = LlvmFunction(PTR, PTR)
    job, board = (Memory(x, INT64) for x in f.parameters)
    pointers = Memory(job.pointer, PTR)
    tasks = pointers[0]
    phases = Memory(pointers[1], INT64)
    scratch = pointers[3]
    helped = f.define(f"icmp ne {board.pointer}, null", BOOL)
    with f.when(helped):
        Memory(board.at(_TASKS), PTR)[0] = tasks
        _write(board, _RUNNING, f.const(1, INT64))
    current = f.cell(job[_FIRST_PHASE])
    with f.while_(lambda: current.get() < job[2]):
        phase = phases.offset(current.get() * 5)
        first = phase[0]
        end = phase[1]
        shared = helped & phase[2].ne(0)
        with f.when(shared):
            _write(board, _FINISHED, first)
            _write(board, _UNCLAIMED, (end << 32) + first)
            with f.while_(lambda: _claim(board, scratch, from_end=False)):
                pass
            spins = f.cell(f.const(0, INT64))
            with f.while_(lambda: _read(board, _FINISHED) < end):
                _pause(spins)
        with f.loop(f.select(shared, end, first), end) as number:
            _perform(tasks, number, scratch)
        again = Memory(Memory(phase.pointer, PTR)[3], INT64).load(0, 1, phase[3].ne(0))
        current.set(f.select(again.ne(0), phase[4], current.get() + 1))
    job[_END] = current.get()
    with f.when(helped):
        _write(board, _RUNNING, f.const(0, INT64))
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(loader.load(f))


@cache
def _helper() -> Callable[[int, int], None]:
    f = LlvmFunction(PTR, PTR)
    board = Memory(f.parameters[0], INT64)
    idle = f.cell(f.const(0, INT64))
    with f.while_(lambda: idle.get() < _IDLE_SPINS):
        worked = _claim(board, f.parameters[1], from_end=True)
        running = _read(board, _RUNNING).ne(0)  # then it is never idle long enough to sleep
        idle.set(f.select(worked, 0, f.select(running, idle.get() % _SPINS_PER_YIELD, idle.get())))
        _pause(idle)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(loader.load(f))


def aligned(size: int) -> np.ndarray:
    """Bytes that start on a cache line; if they are many, in whole huge pages, which NumPy asks for."""
    unit = _HUGE_PAGE if size >= _HUGE_PAGE else 64
    raw = np.empty(size + 2 * unit, np.uint8)
    return raw[-raw.ctypes.data % unit :][:size]


def pause(next_phase: int) -> tuple[int, ...]:
    """A phase at which a run returns to its caller."""
    return 0, 0, False, ctypes.addressof(_SET_FLAG), _PAUSED + next_phase


class Job:
    """Tasks in phases, ready to run. `helpers` is how many other threads it can keep busy."""

    def __init__(
        self, tasks: list[tuple[int, ...]], phases: list[tuple[int, ...]], scratch: np.ndarray
    ) -> None:
        widest = max((end - first for first, end, shared, *_ in phases if shared), default=1)
        self.helpers = min(widest, _pool.threads) - 1
        self._tables = np.array(tasks, np.int64), np.array(phases, np.int64), scratch
        self._header = np.array(
            [x.ctypes.data for x in self._tables[:2]] + [len(phases), scratch.ctypes.data, 0, 0]
        )
        self._address = self._header.ctypes.data
        self._lead = _leader()
        self.autotuner = Autotuner()

    def resumptions(self) -> list[int]:
        """The phase after each pause."""
        return [target - _PAUSED for *_, target in self._tables[1].tolist() if target > _PAUSED]

    def resumed_at(self, phase: int) -> Job:
        """The same job, beginning at that phase."""
        job = copy.copy(self)
        job._header = self._header.copy()
        job._header[_FIRST_PHASE] = phase
        job._address = job._header.ctypes.data
        job.autotuner = Autotuner()
        return job

    def paused_before(self) -> int:
        """The phase to resume the last run at, or 0 if that has finished."""
        end: int = self._header.item(_END)
        return end - _PAUSED if end > _PAUSED else 0

    def run(self) -> None:
        if self.helpers:
            self.autotuner.run(self._run)
        else:
            self._lead(self._address, 0)

    def _run(self, helped: bool) -> None:
        pool = _pool
        # The helpers serve one caller at a time; another one has a core of its own to use.
        if helped and pool.threads > 1 and pool.owner.acquire(False):
            try:
                if pool.asleep or len(pool.started) < self.helpers:
                    pool.wake(self.helpers)
                self._lead(self._address, pool.address)
            finally:
                pool.owner.release()
        else:
            self._lead(self._address, 0)


class _ThreadPool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.owner = threading.Lock()
        self._board = np.zeros(_BOARD_WORDS, np.int64)
        self.address: int = self._board.ctypes.data
        self.started: list[threading.Thread] = []
        self.asleep: list[threading.Lock] = []
        self._closed = False

    def close(self) -> None:
        """End the helpers, once they have finished the run that they are in."""
        with self.owner:
            self._closed = True
            while self.asleep:
                self._wake_one()
        for helper in self.started:  # On a busy machine they would otherwise pile up, spinning.
            helper.join()

    def _wake_one(self) -> None:
        with suppress(IndexError):  # It may have woken itself meanwhile.
            self.asleep.pop().release()

    def wake(self, wanted: int) -> None:
        while len(self.started) - len(self.asleep) < min(wanted, self.threads - 1):
            if self.asleep:
                self._wake_one()
                continue
            arguments = _helper(), aligned(SCRATCH_BYTES)
            helper = threading.Thread(target=self._serve, args=arguments, name="cntk-bridge", daemon=True)
            try:
                helper.start()
            except RuntimeError:  # The system has no thread to give, and the caller can do all the work.
                return
            self.started.append(helper)

    def _serve(self, spin: Callable[[int, int], None], scratch: np.ndarray) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            spin(self.address, scratch.ctypes.data)
            self.asleep.append(alarm)
            if self._closed:  # tested after the alarm is listed, so that closing cannot miss it
                return
            if self.owner.locked():
                # A run began while this thread waited for the GIL, and its caller took it to be awake.
                with suppress(ValueError):
                    self.asleep.remove(alarm)
                    continue
            alarm.acquire()


_pool = _ThreadPool(usable_cores())


def start_helpers(count: int) -> None:
    """Start them now, and not when a run first needs them."""
    if len((pool := _pool).started) < count:
        with pool.owner:
            pool.wake(count)


def thread_count() -> int:
    return _pool.threads


def set_thread_count(threads: int) -> None:
    """Use at most this many threads for one run."""
    threads = min(threads, usable_cores())
    if threads != _pool.threads:
        old = _pool
        _new_pool(threads)
        old.close()
        settings.note_thread_count(threads)


def _new_pool(threads: int) -> None:
    global _pool
    _pool = _ThreadPool(threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _new_pool(_pool.threads))  # helpers are not forked
