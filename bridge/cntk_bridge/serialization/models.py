"""Saving, loading and restoring a model. The libraries that a format needs are imported on first use."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Protocol

from cntk_bridge.files import LEGACY_MARK, FilePath, opened, reading
from cntk_bridge.graph.nodes import Node, new_uid
from cntk_bridge.serialization.reader import read_model
from cntk_bridge.serialization.restoring import Restoration
from cntk_bridge.serialization.writer import Model, model_dictionary
from cntk_bridge.values.device import CPU, DeviceDescriptor


class ModelFormat(IntEnum):
    """The format of a model file.

    Attributes:
        CNTKv2: CNTK's own format. It keeps the whole graph, and CNTK 2.7 can load it.
        ONNX: The format that other frameworks and runtimes read. It needs the extra `cntk-bridge[onnx]`.
    """

    CNTKv2 = 0
    ONNX = 1


class OtherFormat(Protocol):
    def save(self, root: Node, path: FilePath) -> None: ...

    def load(self, path: FilePath, device: DeviceDescriptor) -> Node: ...


# The formats that higher layers implement. The package's __init__ fills it in.
OTHER_FORMATS: dict[ModelFormat, OtherFormat] = {}


def to_bytes(model: Model) -> bytes:
    from cntk_bridge.values.dictionary.codec import encode

    return b"".join(encode(model_dictionary(model)))


def save(model: Model, path: FilePath, format: ModelFormat) -> None:
    if ModelFormat(format) == ModelFormat.CNTKv2:
        model_dictionary(model).Save(path)
    else:
        OTHER_FORMATS[format].save(model.root, path)


def load(source: FilePath | bytes, device: DeviceDescriptor, format: ModelFormat) -> Model:
    if ModelFormat(format) == ModelFormat.CNTKv2:
        with reading(source):
            return _read(source, device)[0]
    if isinstance(source, bytes):
        raise NotImplementedError("An ONNX model is loaded from a path, not from bytes.")
    root = OTHER_FORMATS[format].load(source, device)
    return Model(root, root.name, new_uid("CompositeFunction"))


def restoration(root: Node, path: FilePath) -> tuple[Restoration, Mapping[str, Any]]:
    """Prepare to restore a graph from a file. Also return the file's entries; version 1 has none."""
    with reading(path, "restore from"):
        saved, entries = _read(path, CPU, root)
        return Restoration(root, saved.root, legacy=not entries), entries


def restore(root: Node, path: FilePath) -> None:
    restoration(root, path)[0].apply()


def _read(
    source: FilePath | bytes, device: DeviceDescriptor, like: Node | None = None
) -> tuple[Model, Mapping[str, Any]]:
    with opened(source) as file:
        if file.read(len(LEGACY_MARK)) == LEGACY_MARK:
            from cntk_bridge.serialization.version1.conversion import read_legacy_model

            return read_legacy_model(file, device), {}
    from cntk_bridge.values.dictionary.codec import decode

    entries = decode(source)
    return read_model(entries, device, like), entries
