"""The NCCL functions behind `cupy.cuda.nccl`. Each waits its turn on the stream, then goes through MPI."""

import ctypes

import numpy as np
from mpi4py import MPI

from tests.support.simulated_gpu import calls, memory
from tests.support.simulated_gpu.calls import CudaError, put, stub
from tests.support.simulated_gpu.streams import stream_of

_SUM = 0
_TYPES = {2: np.dtype("int32"), 7: np.dtype("float32"), 8: np.dtype("float64")}
_UNUSED = "AllGather Bcast CommAbort CommCount CommCuDevice CommGetAsyncError CommInitAll CommSplit"
_UNUSED += " CommUserRank Recv Reduce ReduceScatter Send"


def install():
    names = [name for name in calls.functions if name.startswith("nccl")]
    calls.export("libnccl.so.2", names, [f"nccl{name}" for name in _UNUSED.split()])


@stub
def ncclGetVersion(version):
    put(version, 22800, ctypes.c_int)


@stub
def ncclGetUniqueId(identifier):
    ctypes.memset(identifier, MPI.COMM_WORLD.rank, 128)


@stub
def ncclCommInitRankConfig(communicator, size: int):
    if size != MPI.COMM_WORLD.size:
        raise CudaError(f"There are not {size} ranks")
    put(communicator, 1)


@stub
def ncclCommDestroy():
    pass


@stub
def ncclGroupStart():
    pass


@stub
def ncclGroupEnd():
    pass


def _elements(address, count, datatype, stream):
    stream_of(stream).synchronize()
    return memory.at(address, count * _TYPES[datatype].itemsize).view(_TYPES[datatype])


@stub
def ncclAllReduce(source, target, count, datatype: int, operation: int, communicator, stream):
    if operation != _SUM:
        raise CudaError("Only sums are simulated")
    source, target = (_elements(x, count, datatype, stream) for x in (source, target))
    MPI.COMM_WORLD.Allreduce(source.copy(), target)


@stub
def ncclBroadcast(source, target, count, datatype: int, root: int, communicator, stream):
    source, target = (_elements(x, count, datatype, stream) for x in (source, target))
    target[:] = MPI.COMM_WORLD.bcast(source, root)
