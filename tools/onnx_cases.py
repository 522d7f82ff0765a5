"""Runs the onnx package's own test cases of the operators that are imported, and counts the results.

python -m tools.onnx_cases [-v] [PATTERN]

Many cases feed a setting, such as Reshape's shape, as an input. Models have constants there, and the importer
needs them, so a case that is refused for that is run again with those inputs as constants.
"""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from cntk_bridge import DeviceDescriptor, Function, NDArrayView, Value
from cntk_bridge.onnx.importer.graph import Converted, converted
from cntk_bridge.onnx.importer.nodes import OPERATORS
from cntk_bridge.onnx.importer.tensors import ImportedTensor
from cntk_bridge.values.types import dtype_name

PASSED, WITH_CONSTANTS, REFUSED, WRONG = "passed", "passed with its settings as constants", "refused", "wrong"
# The operators whose further inputs are settings, even those that are floating-point numbers.
_FLOAT_SETTINGS = {"BatchNormalization", "Dropout", "OneHot", "Pad", "Range", "Resize", "Upsample"}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def by_sample(array: Any, tensor: ImportedTensor) -> Any:
    """An ONNX array with the batch first, then the time steps, and then the rest."""
    axes = [place.axis for place in tensor.places]
    if all(tensor.is_whole_axis(place, place.axis) for place in tensor.places):
        return np.moveaxis(array, axes, range(len(axes)))
    (place,) = tensor.places
    size, inner = (tensor.context.as_declared(n) for n in (place.length, place.inner))
    return np.moveaxis(array.reshape(-1, size, inner, *array.shape[place.axis + 1 :]), 1, 0)


def _value(array: Any, tensor: ImportedTensor, device: DeviceDescriptor) -> Value:
    data = by_sample(array, tensor).astype(dtype_name(tensor.operand.var.signature.dtype))
    shape = data.shape[::-1] if len(tensor.places) != 1 else (*data.shape[:0:-1], 1, len(data))
    return Value(NDArrayView(shape, data.ravel(), device))


def evaluated(model: Converted, feeds: Mapping[str, Any], device: DeviceDescriptor) -> list[Any]:
    """Each output, flat and in the order of `by_sample`. The feeds are ONNX's arrays."""
    function = Function.Combine([x.operand for _, x in model.outputs])
    used = {x.var for x in function.Arguments}
    values = {
        x.operand: _value(feeds[name], x, device)
        for name, x in model.inputs
        if x.computed and x.computed.var in used
    }
    results = dict.fromkeys(function.Outputs)
    function.Evaluate(values, results, device)
    return [np.concatenate(results[x].GetDenseData(x)) for x in function.Outputs]


def _compare(case: Any, model: onnx.ModelProto, feeds: Mapping[str, Any], expected: Sequence[Any]) -> None:
    device = DeviceDescriptor.UseDefaultDevice()
    graph = converted(model, device)
    for found, wanted, (_, tensor) in zip(
        evaluated(graph, feeds, device), expected, graph.outputs, strict=True
    ):
        if [*map(tensor.context.as_declared, tensor.shape)] != list(wanted.shape):
            raise AssertionError(f"the shape is {tensor.shape}, not {wanted.shape}")
        # The answers of 16 bits have been rounded, and ours have not.
        least = {"float16": 4e-3, "bfloat16": 2e-2}.get(wanted.dtype.name, 0)
        wanted = by_sample(wanted, tensor).astype(np.float64).ravel()
        np.testing.assert_allclose(found, wanted, max(case.rtol, least), max(case.atol, least / 4, 1e-6))


def _with_constants(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    node = model.graph.node[0]
    for name in node.input[0 if node.op_type in ("ConstantOfShape", "If", "Range") else 1 :]:
        if name in feeds and (feeds[name].dtype.kind in "biu" or node.op_type in _FLOAT_SETTINGS):
            changed.graph.initializer.append(numpy_helper.from_array(feeds[name], name))
    return changed


def _array(x: Any) -> Any:
    return (
        numpy_helper.to_array(x)
        if isinstance(x, onnx.TensorProto)
        else x
        if isinstance(x, list)
        else np.asarray(x)
    )


def run(case: Any) -> tuple[str, str]:
    """The result, and the reason if it is not a pass."""
    inputs, outputs = case.data_sets[0]
    feeds = {info.name: _array(x) for info, x in zip(case.model.graph.input, inputs, strict=True)}
    expected = [*map(_array, outputs)]
    try:
        try:
            _compare(case, case.model, feeds, expected)
            return PASSED, ""
        except NotImplementedError as error:
            if "computed from the model's inputs" not in str(error):
                raise
        _compare(case, _with_constants(case.model, feeds), feeds, expected)
        return WITH_CONSTANTS, ""
    except NotImplementedError as error:
        return REFUSED, str(error)
    except (AssertionError, ValueError) as error:
        return WRONG, " ".join(str(error).split())[:300]


def cases(pattern: str = "") -> list[Any]:
    """Those whose graph is one node of a supported operator, other than a random one."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases()
    return [
        case
        for case in every
        if re.search(pattern, case.name)
        and "_expanded" not in case.name
        and {node.op_type for node in case.model.graph.node} <= OPERATORS - _RANDOM
        and len(case.model.graph.node) == 1
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("-v", action="store_true", help="also list the refusals")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    for case in cases(options.pattern):
        result, reason = run(case)
        counts[result] += 1
        if result == WRONG or (options.v and reason):
            print(f"{case.name}: {result}: {reason}")
    print(f"onnx {onnx.__version__}, {len(OPERATORS)} operators, {counts.total()} cases")
    for result in (PASSED, WITH_CONSTANTS, REFUSED, WRONG):
        print(f"{counts[result]:5} {result}")
    return 1 if counts[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
