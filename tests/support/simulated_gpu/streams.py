"""Streams, events and graphs. Work is done as late as CUDA allows, so a missing wait shows."""

import gc
import itertools
import threading
import weakref
from collections import deque
from contextlib import contextmanager

# The machine runs one kernel at a time, whichever thread asks.
lock = threading.RLock()
by_pointer = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    pass


@contextmanager
def undisturbed():
    """Holds off the garbage collector: a finaliser that waits would run later work inside the current."""
    with lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


class Current(threading.local):
    def __init__(self):
        self.streams = []


current = Current()


def get_current_stream():
    return current.streams[-1] if current.streams else Stream.null


class Stream:
    """No stream waits for the default one by itself: all behave as non-blocking ones do."""

    pointers = itertools.count(0x1000, 0x10)

    def __init__(self, null=False, ptds=False, non_blocking=False):
        self.ptr = 0 if null else next(self.pointers)
        self.queue = deque()
        self.completed = 0
        self.captured = None  # the work so far, while a graph is being captured
        by_pointer[self.ptr] = self

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *error):
        current.streams.pop()

    def enqueue(self, work):
        (self.queue if self.captured is None else self.captured).append(work)

    def refuse_capture(self, what):
        if self.captured is not None:
            raise CUDARuntimeError(f"{what} is not permitted while the stream is capturing")

    def marker(self):
        """A function that completes what has been queued so far."""
        with lock:
            position = self.completed + len(self.queue)

        def reach():
            with undisturbed():
                while self.completed < position:
                    self.completed += 1
                    self.queue.popleft()()

        return reach

    def synchronize(self):
        self.refuse_capture("Waiting")
        self.marker()()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.refuse_capture("Waiting for outside work")
        self.enqueue(event.reach)

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("The default stream cannot capture")
        self.refuse_capture("A second capture")
        self.captured = []

    def end_capture(self):
        if self.captured is None:
            raise CUDARuntimeError("The stream is not capturing")
        graph = Graph(self.captured)
        self.captured = None
        return graph


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.reach = lambda: None

    def record(self, stream=None):
        stream = stream or get_current_stream()
        stream.refuse_capture("Recording an event for outside use")
        self.reach = stream.marker()

    def synchronize(self):
        self.reach()


class Graph:
    def __init__(self, work):
        self.work = work

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        stream.refuse_capture("Launching a graph")
        for work in self.work:
            stream.enqueue(work)
