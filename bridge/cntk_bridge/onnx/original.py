"""The graph that an export was made from, kept in the metadata of files that would not give it back.

ONNX has no packed sequences, so their operations become arithmetic on indices whose shapes depend on data.
The metadata is the CNTKv2 graph without the values of the tensors that the ONNX file has, whose names it has
instead. It is used only while the file's nodes are the ones that were written with it.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from cntk_bridge.graph.nodes import Node, Var, new_uid
from cntk_bridge.serialization.reader import items, read_model
from cntk_bridge.serialization.writer import Model, model_dictionary
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.dictionary.codec import decode, encode
from cntk_bridge.values.dictionary.types import entry
from cntk_bridge.values.view import NDArrayView

_GRAPH, _DIGEST = "cntk-bridge.graph", "cntk-bridge.digest"
_TENSOR = "onnx_tensor"


def _digest(graph: onnx.GraphProto) -> str:
    parts = (*graph.input, *graph.node, *graph.output)
    return hashlib.sha256(b"".join(x.SerializeToString(deterministic=True) for x in parts)).hexdigest()


def _tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    constants = {x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant"}
    return constants | {x.name: x for x in graph.initializer}


def keep(model: onnx.ModelProto, root: Node, names: Mapping[Var, str]) -> None:
    """`names` has the ONNX tensor that each input, parameter and constant was written as."""
    present = _tensors(model.graph)
    by_value = {id(var.value): name for var, name in names.items() if var.stored and name in present}
    inputs = {var.uid: name for var, name in names.items() if not var.stored}
    entries = model_dictionary(Model(root, root.name, new_uid("CompositeFunction")))
    for record in entries["inputs"]:
        if name := by_value.get(id(record.get("value"))):
            del record["value"]
            record[_TENSOR] = name
        if record["uid"] in inputs:
            record["name"] = inputs[record["uid"]]
    model.metadata_props.add(key=_GRAPH, value=base64.b64encode(b"".join(encode(entries))).decode())
    model.metadata_props.add(key=_DIGEST, value=_digest(model.graph))


def restored(model: onnx.ModelProto, device: DeviceDescriptor) -> Node | None:
    """The kept graph, with the weights that the file has now. None if there is none, or it is out of date."""
    metadata = {x.key: x.value for x in model.metadata_props}
    if _GRAPH not in metadata or metadata.get(_DIGEST) != _digest(model.graph):
        return None
    entries = decode(base64.b64decode(metadata[_GRAPH]))
    tensors = _tensors(model.graph)
    for record in items(entries, "inputs", dict):
        if _TENSOR in record:
            name = entry(record, _TENSOR, str)
            if name not in tensors:
                raise ValueError(f"it has no tensor {name!r}")
            array = numpy_helper.to_array(tensors[name])
            if array.dtype not in (np.float32, np.float64):
                return None
            record["value"] = NDArrayView(array.shape[::-1], array.flatten(), CPU)
    root = read_model(entries, device).root
    for var, info in zip(root.outputs, model.graph.output, strict=True):
        if var.owner and not var.name and len(var.owner.outputs) == 1:
            var.name = var.owner.name = info.name
    return root
