"""The sections of a version 1 file: its nodes, their connections, and the groups that they belong to."""

from __future__ import annotations

from collections.abc import Iterator

from cntk_bridge.serialization.version1.nodes import LegacyNode, read_node
from cntk_bridge.serialization.version1.stream import BinaryReader
from cntk_bridge.values.types import DataType

_NEWEST = 31
_PRECISIONS = {"float": DataType.Float, "double": DataType.Double}
# In the order of the file, each with whether its members are outputs of the model.
_GROUPS = {
    "FeatureNodes": False,
    "LabelNodes": False,
    "CriterionNodes": True,
    "CriteriaNodes": True,
    "NodesReqMultiSeqHandling": False,
    "EvalNodes": True,
    "OutputNodes": True,
    "PairNodes": False,
}


class _Nodes(dict[str, LegacyNode]):
    def __missing__(self, name: str) -> LegacyNode:
        raise ValueError(f"it has no node named {name[:200]!r}")


def read_outputs(stream: BinaryReader) -> list[LegacyNode]:
    """The nodes that CNTK 2 makes a model's outputs, in its order.

    They are the criteria, metrics and outputs, the nodes that nothing uses, and precomputed statistics.
    """
    stream.expect("BCN")
    nodes = _read_nodes(stream, _read_version(stream))
    stream.expect("BRelation")
    for _ in nodes:
        node = nodes[stream.string()]
        node.inputs = [nodes[name] for name in _names(stream)]
    stream.expect("ERelation")
    tagged = {nodes[name] for name in _tagged_outputs(stream)}
    stream.expect("ECN")
    used = {x for node in nodes.values() for x in node.inputs}
    return [
        node
        for _, node in sorted(nodes.items())
        if node.inputs and (node in tagged or node not in used or node.kind == "Precomputed")
    ]


def _read_version(stream: BinaryReader) -> int:
    if not stream.accept("BVersion"):
        return 1
    version: int = stream.number("Q")
    stream.expect("EVersion")
    if version > _NEWEST:
        raise NotImplementedError(f"its network has version {version}, which is newer than CNTK 2.7")
    return version


def _read_nodes(stream: BinaryReader, version: int) -> _Nodes:
    count = stream.number("Q")
    nodes = _Nodes()
    stream.expect("BNodeList")
    common_type = stream.first_matrix_type() if version < 7 else None
    for _ in range(count):
        node = read_node(stream, common_type or _read_precision(stream), version)
        if nodes.setdefault(node.name, node) is not node:
            raise ValueError(f"two of its nodes are named {node.name[:200]!r}")
    stream.expect("ENodeList")
    return nodes


def _read_precision(stream: BinaryReader) -> DataType:
    precision = stream.string()
    if precision in _PRECISIONS:
        return _PRECISIONS[precision]
    if set(precision.split(",")) <= {"half", *_PRECISIONS}:
        raise NotImplementedError("it has Float16 data or casts between types, which are not supported")
    raise ValueError(f"it is damaged: a node has the precision {precision[:200]!r}")


def _names(stream: BinaryReader) -> Iterator[str]:
    return (stream.string() for _ in range(stream.number("Q")))


def _tagged_outputs(stream: BinaryReader) -> list[str]:
    found = []
    stream.expect("BRootNodes")
    for group, are_outputs in _GROUPS.items():
        if stream.accept(f"B{group}"):
            found += [name for name in _names(stream) if are_outputs]
            stream.expect(f"E{group}")
    stream.expect("ERootNodes")
    return found
