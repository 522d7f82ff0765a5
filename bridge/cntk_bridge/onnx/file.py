"""Reading and writing the one message that an ONNX file holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx.checker import MAXIMUM_PROTOBUF, ValidationError

from cntk_bridge import files
from cntk_bridge.files import FilePath

PRODUCER = "cntk-bridge"


def write(model: onnx.ModelProto, path: FilePath) -> None:
    try:
        data = model.SerializeToString()
    except EncodeError:
        raise NotImplementedError("it is larger than the 2 GB that one ONNX file can hold") from None
    files.write(path, [data])


def read(path: FilePath) -> onnx.ModelProto:
    """The model with its external data, which the onnx library reads only from plain files beside it."""
    with Path(path).open("rb") as file:
        size = Path(path).stat().st_size
        if not 0 < size <= MAXIMUM_PROTOBUF:
            raise ValueError("it is larger than an ONNX file can be" if size else "it is empty")
        try:
            model = onnx.load_model_from_string(file.read(size))
        except DecodeError:
            model = onnx.ModelProto()
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise ValueError("it is cut short, damaged or not in the ONNX format")
    with _as_value_error("its external data cannot be read"):
        onnx.load_external_data_for_model(model, str(Path(path).absolute().parent))
    return model


def check(model: onnx.ModelProto) -> None:
    with _as_value_error("it is not valid ONNX"):
        onnx.checker.check_model(model)


@contextmanager
def _as_value_error(problem: str) -> Iterator[None]:
    try:
        yield
    except (ValidationError, EncodeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{problem}: {' '.join(str(error).split())}") from None
