"""Run a command, then print its wall-clock seconds and the peak bytes of its largest process.

A child's peak starts from its parent's size, so the parent has to be as small as this one.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(time.perf_counter() - start, peak if sys.platform == "darwin" else peak * 1024)
    sys.exit(status)
