"""A learner's checkpoint, with CNTK's keys, types and layout."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble, checked_version
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry, plain
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.view import NDArrayView

VERSION = 3
_SEEN = ("sample_count", "minibatchCount", "sweepCount")
_RATE = "learnig_rate_schedule"  # so spelt


class Saved(NamedTuple):
    seen: tuple[int, ...]  # samples, minibatches and sweeps
    rate: TrainingParameterScheduleDouble
    seed: int
    master_updated: bool
    smoothed_count: float | None
    state: list[list[NDArrayView]]  # the rule's arrays for each parameter


def _packed_shape(shape: NDShape, arrays: int) -> NDShape:
    """Several arrays lie end to end, as one matrix with the parameter's first axis."""
    if arrays < 2:
        return shape if arrays else NDShape(())
    return NDShape((math.prod(shape[:1]), arrays * math.prod(shape[1:])))


def _pack(parameter: Parameter, views: Sequence[NDArrayView]) -> NDArrayView:
    packed = NDArrayView(parameter.DataType, _packed_shape(parameter.Value().Shape, len(views)), CPU)
    for part, view in zip(_parts(packed, parameter, len(views)), views, strict=True):
        part.CopyFrom(view)
    return packed


def _parts(packed: NDArrayView, parameter: Parameter, arrays: int) -> list[NDArrayView]:
    shape, flat = parameter.Value().Shape, packed.AsShape([packed.Shape.TotalSize])
    return [flat.SliceView([i * shape.TotalSize], [shape.TotalSize]).AsShape(shape) for i in range(arrays)]


def _unpack(packed: object, parameter: Parameter, arrays: int) -> list[NDArrayView]:
    shape = parameter.Value().Shape
    expected = [_packed_shape(shape, arrays)]
    if arrays % 2:  # on a GPU, CNTK's AdaGrad and RMSProp have one more array, of scratch
        expected.append(_packed_shape(shape, arrays + 1))
    if not isinstance(packed, NDArrayView) or packed.IsSparse:
        raise ValueError(f"the state of {parameter} is not a dense array")
    if packed.DataType != parameter.DataType or packed.Shape not in expected:
        raise ValueError(
            f"the state of {parameter} is {packed.DataType.name} of shape {packed.Shape}, "
            f"and this learner keeps {parameter.DataType.name} of shape {expected[0]}"
        )
    return _parts(packed, parameter, arrays)


def write(saved: Saved, parameters: Sequence[Parameter]) -> CNTKDictionary:
    checkpoint = CNTKDictionary(
        zip(_SEEN, map(SizeT, saved.seen), strict=True),
        type="Learner",
        version=SizeT(VERSION),
        noise_injection_seed=SizeT(saved.seed),
        master_parameter_updated=saved.master_updated,
        smoothed_gradients=[*map(_pack, parameters, saved.state)],
    )
    checkpoint[_RATE] = saved.rate.Serialize()
    if saved.smoothed_count is not None:
        checkpoint["smoothed_count"] = saved.smoothed_count
    return checkpoint


def read(checkpoint: Mapping[str, Any], parameters: Sequence[Parameter], arrays: int, counts: bool) -> Saved:
    """What a checkpoint holds for a rule with that many arrays for each parameter, and perhaps a count."""
    try:
        if "localLearners" in checkpoint:  # CNTK's distributed learners wrap the state of their own
            checkpoint = entry(checkpoint, "localLearners", dict)
        version = checked_version(checkpoint, "Learner", VERSION)
        # Older versions lack some entries, and the first kept each state under its parameter's uid.
        found = {"noise_injection_seed": 0, "master_parameter_updated": False, **checkpoint}
        if version < 3:
            found["sweepCount"] = 0
        if version < 2:
            found["smoothed_gradients"] = [entry(found, x.Uid, NDArrayView) for x in parameters]
        packed = entry(found, "smoothed_gradients", list)
        if len(packed) != len(parameters):
            raise ValueError(f"it is for {len(packed)} parameters, and this learner has {len(parameters)}")
        state = [_unpack(plain(x), own, arrays) for x, own in zip(packed, parameters, strict=True)]
        if ("smoothed_count" in found) != counts:
            raise ValueError("it was made by another kind of learner")
        count = entry(found, "smoothed_count", float) if counts else None
        if count is not None and not 0 <= count < math.inf:
            raise ValueError(f"its smoothed_count is {count}")
        return Saved(
            tuple(whole_number(key, entry(found, key, int), 0) for key in _SEEN),
            TrainingParameterScheduleDouble.Deserialize(CNTKDictionary(entry(found, _RATE, dict))),
            whole_number("noise_injection_seed", entry(found, "noise_injection_seed", int), 0),
            entry(found, "master_parameter_updated", bool),
            count,
            state,
        )
    except ValueError as error:
        raise ValueError(f"The learner cannot restore this checkpoint: {str(error).rstrip('.')}.") from None
