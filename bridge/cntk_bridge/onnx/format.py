"""Saving and loading with ModelFormat.ONNX. The onnx library is imported on first use."""

from __future__ import annotations

from importlib.util import find_spec

from cntk_bridge.files import FilePath, reading
from cntk_bridge.graph.nodes import Node
from cntk_bridge.values.device import DeviceDescriptor


class OnnxFormat:
    def save(self, root: Node, path: FilePath) -> None:
        _require_library()
        from cntk_bridge.onnx import file
        from cntk_bridge.onnx.exporter.export import exported

        with reading(path, "save"):
            file.write(exported(root), path)

    def load(self, path: FilePath, device: DeviceDescriptor) -> Node:
        _require_library()
        from cntk_bridge.onnx import file
        from cntk_bridge.onnx.importer.graph import imported

        with reading(path):
            return imported(file.read(path), device).node


def _require_library() -> None:
    if find_spec("onnx") is None:
        raise ModuleNotFoundError("ONNX needs the onnx library: pip install 'cntk-bridge[onnx]'")
