"""Starts server.py under the real CNTK, and sends calls to it through a pipe."""

import builtins
import contextlib
import io
import pickle
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


class RecorderError(Exception):
    """The recorder could not make a call. It says nothing about what CNTK would do."""


class CntkCrashed(Exception):
    """CNTK ended its process. The next scenario starts another."""


class Remote:
    """An object in the server."""

    _number: int
    _identity: object


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.tobytes()
        return value._number if isinstance(value, Remote) else None


class Connection:
    """`command` runs a Python 3.6 script with CNTK; `wrap` makes the stand-in for an object of a class."""

    def __init__(self, command: str, wrap: Callable[[str, int, object], Remote]) -> None:
        self._command = [*shlex.split(command), str(Path(__file__).with_name("server.py"))]
        self._wrap = wrap
        self._process: subprocess.Popen[bytes] | None = None

    def start_scenario(self) -> None:
        """Free the server's objects and reset its seeds. If it is not running, start it."""
        with contextlib.suppress(CntkCrashed):
            self("", "forget")
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=self._log)
        self("", "reset_random_seed", 0)

    def close(self) -> str:
        """End the server. Returns its exit status and the end of its output."""
        process = self._process
        self._process = None
        if process is None:
            return ""
        process.communicate()
        with self._log:
            self._log.seek(0)
            return f"status {process.returncode}\n{self._log.read()[-1500:].decode(errors='replace')}"

    def __call__(self, owner: Remote | str, name: str, *arguments: Any) -> Any:
        """Use a member of an object, of a class given by name, or of the module `cntk_py` given as ""."""
        if self._process is None:
            raise CntkCrashed("CNTK is not running.")
        request = io.BytesIO()
        _Writer(request, 4).dump((owner, name, arguments))
        try:
            pickle.dump(request.getvalue(), self._process.stdin, 4)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise CntkCrashed(f"CNTK ended in {name} with {self.close()}") from None
        load = self._load

        class Reader(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                return load(*reference)

        error, result, filled = Reader(io.BytesIO(reply)).load()
        if error in ("ValueError", "RuntimeError", "IndexError"):
            raise getattr(builtins, error)(f"CNTK: {result}")
        if error:
            raise RecorderError(f"{name}{arguments}: {error}: {result}")
        # CNTK fills in the dictionaries that name outputs, so the caller's get the server's values.
        dictionaries = [x for x in arguments if isinstance(x, dict)]
        for given, values in zip(dictionaries, filled, strict=True):
            given.update(zip(list(given), values, strict=True))
        return result

    def _load(self, kind: str, *parts: Any) -> Any:
        if kind == "array":
            dtype, shape, data = parts
            return np.frombuffer(data, dtype).reshape(shape).copy()
        if kind == "tuple":
            return parts[0]
        number, class_name, identity = parts
        return self._wrap(class_name, number, identity)
