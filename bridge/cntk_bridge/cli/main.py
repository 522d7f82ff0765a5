"""The command `cntk-bridge`."""

from __future__ import annotations

import argparse
import errno
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cntk_bridge.api.function import Function
from cntk_bridge.cli import glove
from cntk_bridge.cli.doctor import doctor
from cntk_bridge.cli.drawing import SUFFIXES, draw
from cntk_bridge.cli.profile import add_options, profile
from cntk_bridge.cli.summary import summary
from cntk_bridge.cli.text import printable, show
from cntk_bridge.files import error_text, prepare_to_write
from cntk_bridge.serialization.models import ModelFormat
from cntk_bridge.values.device import CPU, or_default
from cntk_bridge.version import __version__


def _format(path: Path) -> ModelFormat:
    return ModelFormat.ONNX if path.suffix.lower() == ".onnx" else ModelFormat.CNTKv2


def _load(path: Path) -> Function:
    return Function.Load(path, CPU, _format(path))


def _inspect(arguments: argparse.Namespace) -> None:
    root = _load(arguments.model).node
    if arguments.draw:
        draw(root, arguments.draw)
    show(summary(root))


def _convert(arguments: argparse.Namespace) -> None:
    model = _load(arguments.model)
    if arguments.node:
        model = Function.Combine([_named(model, name) for name in arguments.node])
    model.Save(arguments.output, _format(arguments.output))


def _profile(arguments: argparse.Namespace) -> None:
    device = CPU if arguments.cpu else or_default(None)
    if arguments.trace:
        prepare_to_write(arguments.trace)
    found = profile(Function.Load(arguments.model, device, _format(arguments.model)), arguments, device)
    if arguments.trace:
        found.SaveTrace(arguments.trace)
    show(found.AsString())


def _named(model: Function, name: str) -> Function:
    if len(found := model.FindAllWithName(name)) != 1:
        raise ValueError(f"The model has {len(found)} operations named '{name}'; `inspect` lists the names.")
    return found[0]


def _drawing(text: str) -> Path:
    if Path(text).suffix.lower() not in SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(SUFFIXES)}")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    formats = "A file whose name ends in .onnx is ONNX; any other is CNTK's own."
    parser = argparse.ArgumentParser(
        "cntk-bridge", description="Inspect and convert models, and train word vectors."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, dest="command")
    inspect = commands.add_parser(
        "inspect", help="list inputs, outputs, layers and parameters", epilog=formats
    )
    convert = commands.add_parser("convert", help="convert to CNTKv2 or to ONNX", epilog=formats)
    timing = commands.add_parser("profile", help="time each layer on random data", epilog=formats)
    add_options(timing)
    for command, action in (inspect, _inspect), (convert, _convert), (timing, _profile):
        command.add_argument("model", type=Path, help="the model to read")
        command.set_defaults(run=action)
    inspect.add_argument(
        "--draw", type=_drawing, metavar="FILE", help=f"draw the graph: {' '.join(SUFFIXES)}"
    )
    convert.add_argument("output", type=Path, help="the model to write")
    convert.add_argument(
        "--node",
        action="append",
        metavar="NAME",
        help="keep only what computes this operation; may be repeated",
    )
    vectors = commands.add_parser("glove", help="train GloVe word vectors on a text file")
    glove.add_arguments(vectors)
    vectors.set_defaults(run=glove.train)
    check = commands.add_parser("doctor", help="report Python, .NET, GPU and cache, and try each device")
    check.add_argument("--gpu", action="store_true", help="test each GPU thoroughly, for a bug report")
    check.set_defaults(run=lambda arguments: doctor(arguments.gpu))
    return parser


def _message(error: Exception) -> str:
    return error_text(error) or "Out of memory."


def _is_closed_pipe(error: Exception) -> bool:
    code = errno.EINVAL if sys.platform == "win32" else errno.EPIPE
    return isinstance(error, OSError) and error.errno in (code, errno.EPIPE) and not error.filename


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return run(arguments.run, arguments)


def run(command: Callable[[argparse.Namespace], None], arguments: argparse.Namespace) -> int:
    """Return the exit status. What the user can put right is reported in one line, without a traceback."""
    try:
        command(arguments)
    except KeyboardInterrupt:
        return 130
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        if not _is_closed_pipe(error):
            print(f"cntk-bridge: {printable(_message(error))}", file=sys.stderr)
            return 1
        # The reader, such as `head`, has seen enough. Python would flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
