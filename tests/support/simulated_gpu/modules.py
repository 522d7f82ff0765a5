"""Modules and launches. A module's image is its source, and CuPy's own kernels are done in NumPy."""

import ctypes
import re
from functools import cached_property

import numpy as np

from tests.support.simulated_gpu import devices, memory
from tests.support.simulated_gpu.calls import LAUNCH_FAILURE, CudaError, put, stub
from tests.support.simulated_gpu.machine import compile_for_host, machine
from tests.support.simulated_gpu.streams import add, objects, own_stream, spoil_captures

_PARAMETER_BYTES = 4096
_TYPES = {"bool": "?", "float": "f4", "double": "f8", "float16": "f2", "signed char": "i1", "char": "i1"}
_TYPES |= {"short": "i2", "int": "i4", "long long": "i8"}
grids = None  # if a list, it gets the (blocks, threads) of each launch of our kernels


class Module:
    def __init__(self, source):
        self.source = source
        self.device = devices.current.number
        self.loaded = True

    @cached_property
    def library(self):
        return compile_for_host(self.source)


class Kernel:
    def __init__(self, module, name):
        self.module, self.name = module, name
        found = re.search(rf"__launch_bounds__\((\d+)\) {name}\((.*?)\)", module.source)
        self.max_threads, self.parameters = int(found[1]), len(found[2].split(","))
        if 8 * self.parameters > _PARAMETER_BYTES:
            raise CudaError(f"{name} has {self.parameters} parameters")

    def prepare(self, blocks, threads, arguments):
        if not 0 < blocks < 2**31 or not 0 < threads <= min(self.max_threads, 1024):
            raise CudaError(f"{self.name}: cannot launch {blocks} blocks of {threads} threads")
        if grids is not None:
            grids.append((blocks, threads))
        count = self.parameters
        words = (ctypes.c_uint64 * count)(*(ctypes.c_uint64.from_address(x) for x in arguments[:count]))

        def run():
            if not self.module.loaded:
                raise CudaError(f"{self.name}: its module was unloaded before it ran", LAUNCH_FAILURE)
            entry = self.module.library[f"{self.name}_entry"]
            if problem := machine().launch(entry, words, blocks, threads):
                raise CudaError(f"{self.name}: {problem.decode()}", LAUNCH_FAILURE)

        return run


class CupyCopy:
    """CuPy's copy or fill: its parameters are a source or a scalar, a target, and an indexer."""

    def __init__(self, module, name):
        if not name.startswith(("cupy_copy", "cupy_fill")):
            raise CudaError(f"Of CuPy's own kernels only copies are simulated, not {name}")
        self.module = module
        parameters = re.search(rf"void {name}\((.*?)\)", module.source)[1]
        self.types = re.findall(r"(?:const )?(?:CArray<([\w ]+), (\d+)[^>]*>|([\w ]+?)) \w+, ", parameters)

    def _operand(self, address, element, rank, scalar):
        name = element or scalar
        typedef = re.search(rf"typedef ([\w ]+) {name};", self.module.source)
        name = typedef[1] if typedef else name
        kind = _TYPES[name.removeprefix("unsigned ")]
        dtype = np.dtype(kind.replace("i", "u") if name.startswith("unsigned") else kind)
        if scalar:
            return memory.host_bytes(address, dtype.itemsize).view(dtype).copy()[0]
        rank = int(rank)
        start, _, *axes = memory.host_bytes(address, 16 + 16 * rank).view(np.int64).tolist()
        first = memory.at(start, dtype.itemsize).view(dtype)
        return np.lib.stride_tricks.as_strided(first, axes[:rank], axes[rank:])

    def prepare(self, blocks, threads, arguments):
        source, target = (self._operand(arguments[i], *self.types[i]) for i in range(2))
        if np.shares_memory(source, target):
            raise CudaError("A kernel copies between arrays that overlap")
        return lambda: np.copyto(target, source, "unsafe")


@stub
def cuModuleLoadData(handle, image):
    add(handle, Module(ctypes.string_at(image).decode()))


@stub
def cuModuleUnload(handle):
    """The driver does not promise to wait for the kernels that are queued."""
    module = objects.pop(handle)
    module.loaded = False
    spoil_captures(module.device, "Unloading a module")


@stub
def cuModuleGetFunction(handle, module, name):
    name = ctypes.string_at(name).decode()
    add(handle, (CupyCopy if name.startswith("cupy") else Kernel)(objects[module], name))


@stub
def cuLaunchKernel(
    kernel, x: int, y: int, z: int, threads: int, rows: int, layers: int, shared: int, stream, arguments
):
    if (y, z, rows, layers, shared) != (1, 1, 1, 1, 0):
        raise CudaError("Only grids of one axis, with static shared memory, are simulated")
    kernel = objects[kernel]
    work = kernel.prepare(x, threads, ctypes.cast(arguments, ctypes.POINTER(ctypes.c_uint64)))
    own_stream(stream, kernel.module.device).enqueue(work, is_kernel=True)


@stub
def cuFuncGetAttribute(value):
    put(value, 1024, ctypes.c_int)
