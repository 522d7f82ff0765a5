"""Waiting for programs. Only a hang takes as long as PATIENCE."""

import signal

PATIENCE = 600
INTERRUPTED = {-signal.SIGINT, 128 + signal.SIGINT}


def finish(process):
    try:
        return process.communicate(timeout=PATIENCE)
    finally:
        process.kill()


def interrupt(start, line):
    """Starts a program, presses Ctrl+C once it has printed the line, and returns its exit code."""
    # Tests that run in the background ignore the signal, and the program would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = start()
    finally:
        signal.signal(signal.SIGINT, before)
    assert process.stdout.readline() == line, finish(process)
    process.send_signal(signal.SIGINT)
    assert finish(process) == ("", "")
    return process.returncode
