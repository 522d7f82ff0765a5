"""Runs a program with a time limit, and passes on each line as it is printed."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from tools.workspace import ROOT

# How long a program has to print its summary once its time is up.
GRACE_SECONDS = 5


def run_python(arguments: Sequence[str], seconds: float, on_line: Callable[[str], None]) -> int | None:
    """The exit status, or None if it had to be stopped. The package is the checkout's, installed or not."""
    path = os.pathsep.join(filter(None, [str(ROOT / "bridge"), os.environ.get("PYTHONPATH")]))
    process = psutil.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    late = threading.Event()

    def stop() -> None:
        late.set()
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
            for survivor in psutil.wait_procs(family, GRACE_SECONDS)[1]:
                with suppress(psutil.Error):
                    survivor.kill()

    alarm = threading.Timer(max(seconds - GRACE_SECONDS, 0), stop)
    alarm.start()
    try:
        with process:
            for line in process.stdout:
                on_line(line.rstrip())
    finally:
        alarm.cancel()
        alarm.join()
    return None if late.is_set() else process.returncode
