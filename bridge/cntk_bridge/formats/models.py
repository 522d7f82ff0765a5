"""Saving, loading and restoring a model. The libraries that a format needs are imported on first use."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from cntk_bridge.formats.files import LEGACY_MARK, FilePath, opened, reading
from cntk_bridge.formats.reader import read_model
from cntk_bridge.formats.restoring import Restoration
from cntk_bridge.formats.writer import Model, model_dictionary
from cntk_bridge.graph.nodes import Node, new_uid
from cntk_bridge.values.device import CPU, DeviceDescriptor


class ModelFormat(IntEnum):
    """The format of a model file."""

    CNTKv2 = 0
    ONNX = 1


def to_bytes(model: Model) -> bytes:
    from cntk_bridge.formats.container import encode

    return b"".join(encode(model_dictionary(model)))


def save(model: Model, path: FilePath, format: ModelFormat) -> None:
    if ModelFormat(format) == ModelFormat.ONNX:
        from cntk_bridge.formats.onnx import save as save_onnx

        save_onnx(model.root, path)
    else:
        model_dictionary(model).Save(path)


def load(source: FilePath | bytes, device: DeviceDescriptor, format: ModelFormat) -> Model:
    if ModelFormat(format) == ModelFormat.CNTKv2:
        with reading(source):
            return _read(source, device)[0]
    if isinstance(source, bytes):
        raise NotImplementedError("An ONNX model is loaded from a path, not from bytes.")
    from cntk_bridge.formats.onnx import load as load_onnx

    root = load_onnx(source, device)
    return Model(root, root.name, new_uid("CompositeFunction"))


def restoration(root: Node, path: FilePath) -> tuple[Restoration, Mapping[str, Any]]:
    """What gives a graph the file's values, and the entries of the file, of which version 1 has none."""
    with reading(path, "restore from"):
        saved, entries = _read(path, CPU)
        return Restoration(root, saved.root, legacy=not entries), entries


def restore(root: Node, path: FilePath) -> None:
    restoration(root, path)[0].apply()


def _read(source: FilePath | bytes, device: DeviceDescriptor) -> tuple[Model, Mapping[str, Any]]:
    with opened(source) as file:
        if file.read(len(LEGACY_MARK)) == LEGACY_MARK:
            from cntk_bridge.formats.legacy.conversion import read_legacy_model

            return read_legacy_model(file, device), {}
    from cntk_bridge.formats.container import decode

    entries = decode(source, share=True)
    return read_model(entries, device), entries
