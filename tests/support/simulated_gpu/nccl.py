"""Stands in for `cupy.cuda.nccl`. Each call waits its turn on the stream, then goes through MPI."""

import sys

import numpy as np
from mpi4py import MPI

from tests.support.simulated_gpu import cupy, memory
from tests.support.simulated_gpu.streams import by_pointer

available = True
NCCL_SUM, NCCL_INT32, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 2, 7, 8
TYPES = {NCCL_INT32: np.dtype("int32"), NCCL_FLOAT32: np.dtype("float32"), NCCL_FLOAT64: np.dtype("float64")}
called = set()


def install(rank):
    """Each rank now seems to have a GPU of its own."""
    cupy.cuda.nccl = sys.modules[__name__]
    cupy.Device.pci_bus_id = f"0000:0{rank}:00.0"
    sys.modules["cupy.cuda"] = cupy.cuda


def get_unique_id():
    return b"made by rank %d" % MPI.COMM_WORLD.rank


def groupStart():
    called.add("groupStart")


def groupEnd():
    called.add("groupEnd")


def elements(address, count, datatype, stream):
    by_pointer[stream].synchronize()
    return memory.at(address, count * TYPES[datatype].itemsize, on_device=True).view(TYPES[datatype])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert (ndev, commId, rank) == (MPI.COMM_WORLD.size, b"made by rank 0", MPI.COMM_WORLD.rank)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        called.add("allReduce")
        source, target = (elements(x, count, datatype, stream) for x in (sendbuf, recvbuf))
        MPI.COMM_WORLD.Allreduce(source.copy(), target)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        called.add("broadcast")
        source, target = (elements(x, count, datatype, stream) for x in (sendbuff, recvbuff))
        target[:] = MPI.COMM_WORLD.bcast(source, root)
