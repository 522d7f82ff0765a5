"""CUDA C compiled for the host, and the machine that runs it."""

import ctypes
import re
from functools import cache

from tests.support.simulated_gpu.native import build, load, text_of

_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\(\d+\) (\w+)\((.*?)\)')
_SHARED = re.compile(r"__shared__ ([^;]+?) (\w+)((?:\[[^;]*\])?);")
# Each declaration asks for its block's memory, which starts as NaN and counts towards the limit.
_SHARED_ON_HOST = (
    r"typedef \1 \2_type\3; static char \2_key; "
    r"\2_type& \2 = *(\2_type*)shared_memory(&\2_key, sizeof(\2_type));"
)
# The compiler calls the hooks in races.cpp at every access to memory.
_CHECKS = (
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
)


@cache
def machine():
    source = "\n".join(map(text_of, ["device.h", "machine.cpp", "races.cpp"]))
    library = load(build(source, "-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none"), ctypes.RTLD_GLOBAL)
    library.launch.restype = library.touch.restype = ctypes.c_char_p
    library.note_allocation.argtypes = ctypes.c_uint64, ctypes.c_uint64, ctypes.c_bool
    return library


def compile_for_host(source):
    """A library with NAME_entry for each kernel."""
    lines = [text_of("device.h"), _SHARED.sub(_SHARED_ON_HOST, source)]
    for name, parameters in _KERNEL.findall(source):
        types = [x.rsplit(" ", 1)[0] for x in parameters.split(",") if x]
        arguments = ", ".join(f"({kind})words[{i}]" for i, kind in enumerate(types))
        lines.append(f'extern "C" void {name}_entry(const Word* words) {{ {name}({arguments}); }}')
    machine()
    return load(build("\n".join(lines), "-O0", "-nostdlib", "-fno-exceptions", *_CHECKS))
