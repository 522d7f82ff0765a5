"""ONNX files. Export is here; import is written with CNTKLib's functions, so it is in `model.onnx`."""

from __future__ import annotations

from cntk_bridge.formats.files import FilePath, reading
from cntk_bridge.graph.nodes import Node
from cntk_bridge.values.device import DeviceDescriptor

try:
    from cntk_bridge.formats.onnx import file
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("ONNX needs the onnx library: pip install 'cntk-bridge[onnx]'") from error


def save(root: Node, path: FilePath) -> None:
    from cntk_bridge.formats.onnx.export import exported

    with reading(path, "save"):
        file.write(exported(root), path)


def load(path: FilePath, device: DeviceDescriptor) -> Node:
    from cntk_bridge.model.onnx.graph import imported

    with reading(path):
        return imported(file.read(path), device).node
