"""Streams, events and graphs. Work is done as late as CUDA allows, so a missing wait shows."""

import ctypes
import itertools
from collections import deque
from dataclasses import dataclass, field

from tests.support.simulated_gpu import calls, devices
from tests.support.simulated_gpu.calls import CAPTURE_FAILURE, NOT_READY, CudaError, alias, put, stub
from tests.support.simulated_gpu.machine import machine

objects = {}  # by handle
_handles = itertools.count(0x1000, 0x10)
_tasks = itertools.count(1)


def add(handle, item):
    number = next(_handles)
    objects[number] = item
    put(handle, number)


@dataclass(eq=False)
class Graph:
    """A set of nodes is an integer, with a bit for each."""

    origin: "Stream"
    work: list = field(default_factory=list)
    unordered: list = field(default_factory=list)  # for each node, the earlier ones that it need not follow
    kernels: int = 0
    spoilt: bool = False

    def run(self):
        tasks = [next(_tasks) for _ in self.work]
        for work, task, unordered in zip(self.work, tasks, self.unordered, strict=True):
            _run(work, task, [tasks[i] for i in unordered])


def _run(work, task, beside=()):
    if devices.settings.executing:
        machine().begin_task(task, (ctypes.c_uint * len(beside))(*beside), len(beside))
        work()


class Stream:
    """No stream waits for the default one by itself: all behave as non-blocking ones do."""

    def __init__(self, device):
        self.device = device
        self.queue = deque()
        self.completed = 0
        self.graph = None  # that it is being captured into
        self.follows = 0  # the nodes of that graph that its next one will

    def enqueue(self, work, is_kernel=False):
        if graph := self.graph:
            number = len(graph.work)
            others = ~self.follows & (1 << number) - 1
            graph.work.append(work)
            graph.unordered.append([i for i in range(others.bit_length()) if others >> i & 1])
            graph.kernels += is_kernel
            self.follows |= 1 << number
        else:
            calls.counts["kernels"] += is_kernel
            self.queue.append(lambda: _run(work, next(_tasks)))

    def refuse_capture(self, what):
        if self.graph:
            self.graph.spoilt = True
            raise CudaError(f"{what} is not permitted while the stream is capturing", CAPTURE_FAILURE)

    def end(self):
        return self.completed + len(self.queue)

    def reach(self, position):
        while self.completed < position:
            self.completed += 1
            self.queue.popleft()()

    def synchronize(self):
        self.refuse_capture("Waiting")
        self.reach(self.end())


_defaults = [Stream(number) for number in range(len(devices.cards))]


def stream_of(handle):
    """0, 1 and 2 name the current device's default stream."""
    return objects[handle] if handle > 2 else _defaults[devices.current.number]


def own_stream(handle, device):
    stream = stream_of(handle)
    if not stream.device == device == devices.current.number:
        raise CudaError(f"Device {devices.current.number} is current, and this is another's")
    return stream


def _all_streams():
    return [*_defaults, *(x for x in objects.values() if isinstance(x, Stream))]


def spoil_captures(device, what):
    """What may wait for the whole device spoils a capture on any thread."""
    for stream in _all_streams():
        if stream.graph and stream.device == device:
            stream.graph.spoilt = True
            calls.faults.append(f"{what} during a capture")


def wait_for_device(device, what):
    spoil_captures(device, what)
    for stream in _all_streams():
        if stream.device == device:
            stream.reach(stream.end())


@stub
def cudaDeviceSynchronize():
    wait_for_device(devices.current.number, "cudaDeviceSynchronize")


@stub
def cudaStreamCreateWithPriority(handle):
    add(handle, Stream(devices.current.number))


@stub
def cudaStreamDestroy(handle):
    objects.pop(handle).synchronize()


@stub
def cudaStreamSynchronize(handle):
    stream_of(handle).synchronize()


class Event:
    def __init__(self):
        self.device = devices.current.number
        self.stream = self.graph = None
        self.position = 0  # in the stream, or the graph's nodes that it follows


@stub
def cudaEventCreateWithFlags(handle):
    add(handle, Event())


@stub
def cudaEventDestroy(handle):
    del objects[handle]


@stub
def cudaEventRecord(handle, stream):
    event, stream = objects[handle], stream_of(stream)
    if event.device != stream.device:
        raise CudaError("The event and the stream are of different devices")
    event.stream, event.graph = stream, stream.graph
    event.position = stream.follows if stream.graph else stream.end()


@stub
def cudaEventQuery(handle):
    event = objects[handle]
    return NOT_READY if event.stream and event.stream.completed < event.position else 0


@stub
def cudaEventSynchronize(handle):
    event = objects[handle]
    if event.graph:
        raise CudaError("The event was recorded in a capture")
    if event.stream:
        event.stream.reach(event.position)


@stub
def cudaStreamWaitEvent(stream, handle):
    event, stream = objects[handle], stream_of(stream)
    if event.graph:
        if event.graph.origin.graph is not event.graph or stream.graph not in (None, event.graph):
            raise CudaError("The event is from another capture", CAPTURE_FAILURE)
        stream.graph = event.graph
        stream.follows |= event.position
    elif event.stream:
        stream.refuse_capture("Waiting for outside work")
        stream.queue.append(lambda other=event.stream, position=event.position: other.reach(position))


@stub
def cudaStreamBeginCapture(handle):
    stream = stream_of(handle)
    stream.refuse_capture("A second capture")
    stream.graph = Graph(stream)


@stub
def cudaStreamIsCapturing(handle, status):
    put(status, bool(stream_of(handle).graph), ctypes.c_int)


@stub
def cudaStreamEndCapture(handle, result):
    origin = stream_of(handle)
    graph, joined = origin.graph, origin.follows
    if not graph or graph.origin is not origin:
        raise CudaError("The stream began no capture")
    for stream in _all_streams():
        if stream.graph is graph:
            stream.graph, stream.follows = None, 0
    if graph.spoilt or joined != (1 << len(graph.work)) - 1:
        raise CudaError(
            "The capture was spoilt" if graph.spoilt else "A branch is not joined", CAPTURE_FAILURE
        )
    add(result, graph)


@stub
def cudaGraphInstantiate(result, graph):
    add(result, objects[graph])


@stub
def cudaGraphLaunch(handle, stream):
    graph = objects[handle]
    stream = own_stream(stream, graph.origin.device)
    stream.refuse_capture("Launching a graph")
    calls.counts["kernels"] += graph.kernels
    stream.queue.append(graph.run)


alias("cudaGraphDestroy", cudaEventDestroy)
alias("cudaGraphExecDestroy", cudaEventDestroy)
