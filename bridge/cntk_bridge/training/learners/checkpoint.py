"""A learner's checkpoint, with CNTK's keys, types and layout."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.learners.rules import Counters, Rule
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble, checked_version
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry, plain
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.view import NDArrayView

VERSION = 3
_RATE = "learnig_rate_schedule"  # CNTK's spelling


class LearnerState(NamedTuple):
    """What a learner's checkpoint holds."""

    seen: Counters
    rate: TrainingParameterScheduleDouble
    seed: int
    master_updated: bool
    arrays: list[list[NDArrayView]]  # the rule's State for each parameter


def _packed_shape(shape: NDShape, arrays: int) -> NDShape:
    """CNTK keeps a parameter's state arrays end to end, as one matrix with the parameter's first axis."""
    if arrays < 2:
        return shape if arrays else NDShape(())
    return NDShape((math.prod(shape[:1]), arrays * math.prod(shape[1:])))


def _pack(parameter: Parameter, views: Sequence[NDArrayView]) -> NDArrayView:
    packed = NDArrayView(parameter.DataType, _packed_shape(parameter.Value().Shape, len(views)), CPU)
    for target, view in zip(_split(packed, parameter, len(views)), views, strict=True):
        target.CopyFrom(view)
    return packed


def _split(packed: NDArrayView, parameter: Parameter, arrays: int) -> list[NDArrayView]:
    shape = parameter.Value().Shape
    flat = packed.AsShape([packed.Shape.TotalSize])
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
    return _split(packed, parameter, arrays)


def write(saved: LearnerState, parameters: Sequence[Parameter], rule: Rule) -> CNTKDictionary:
    checkpoint = CNTKDictionary(
        sample_count=SizeT(saved.seen.samples),
        minibatchCount=SizeT(saved.seen.minibatches),
        sweepCount=SizeT(saved.seen.sweeps),
        type="Learner",
        version=SizeT(VERSION),
        noise_injection_seed=SizeT(saved.seed),
        master_parameter_updated=saved.master_updated,
        smoothed_gradients=list(map(_pack, parameters, saved.arrays)),
    )
    checkpoint[_RATE] = saved.rate.Serialize()
    if rule.uses_smoothed_count:
        checkpoint["smoothed_count"] = saved.seen.smoothed_count
    return checkpoint


def _count(checkpoint: Mapping[str, Any], key: str) -> int:
    return whole_number(key, entry(checkpoint, key, int), 0)


def read(checkpoint: Mapping[str, Any], parameters: Sequence[Parameter], rule: Rule) -> LearnerState:
    """Read a checkpoint, checking that it fits these parameters and this rule."""
    try:
        if "base" in checkpoint:  # block momentum adds entries of its own around a distributed learner's
            checkpoint = entry(checkpoint, "base", dict)
        if "localLearners" in checkpoint:  # a distributed learner of CNTK's wraps its local learner's state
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
        arrays = [
            _unpack(plain(state), parameter, len(rule.State._fields))
            for state, parameter in zip(packed, parameters, strict=True)
        ]
        if ("smoothed_count" in found) != rule.uses_smoothed_count:
            raise ValueError("it was made by another kind of learner")
        smoothed_count = entry(found, "smoothed_count", float) if rule.uses_smoothed_count else 0.0
        if not 0 <= smoothed_count < math.inf:
            raise ValueError(f"its smoothed_count is {smoothed_count}")
        seen = Counters(
            samples=_count(found, "sample_count"),
            minibatches=_count(found, "minibatchCount"),
            sweeps=_count(found, "sweepCount"),
            smoothed_count=smoothed_count,
        )
        return LearnerState(
            seen=seen,
            rate=TrainingParameterScheduleDouble.Deserialize(CNTKDictionary(entry(found, _RATE, dict))),
            seed=_count(found, "noise_injection_seed"),
            master_updated=entry(found, "master_parameter_updated", bool),
            arrays=arrays,
        )
    except ValueError as error:
        raise ValueError(f"The learner cannot restore this checkpoint: {str(error).rstrip('.')}.") from None
