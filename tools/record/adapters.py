"""The members of the C# API that the Python binding names or shapes differently.

An adapter gets the connection, the object (or its class's name) and the converted arguments under their
C# names. `T` among them is the NumPy type of the type argument.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tools.record.connection import Connection, Remote
from tools.record.conversion import is_a

Arguments = dict[str, Any]
Adapter = Callable[[Connection, Any, Arguments], Any]

# The binding's name for a C# class. An empty name means the module itself.
CLASSES = {
    "CNTKDictionary": "Dictionary",
    "CNTKLib": "",
    "TrainingParameterScheduleDouble": "training_double_parameter_schedule",
    "Utils": "",
}
# The binding's name for a C# member. A leading dot means a function of the module, and a final = a setter.
NAMES = {
    "CNTKLib.TransposeTimes": "times_transpose",
    "CNTKLib.SequenceIsFirst": "is_first",
    "CNTKLib.SequenceIsLast": "is_last",
    "CNTKLib.SequenceFirst": "first",
    "CNTKLib.SequenceLast": "last",
    "CNTKLib.SequenceWhere": "where",
    "CNTKLib.SequenceGather": "gather",
    "CNTKLib.SequenceScatter": "scatter",
    "CNTKLib.SequenceBroadcastAs": "broadcast_as",
    "CNTKLib.SequenceUnpack": "unpack",
    "Axis.IsStatic": "is_static_axis",
    "Axis.IsDynamic": "is_dynamic_axis",
    "Function.Alias": ".alias",
    "Function.AsComposite": ".as_composite",
    "Function.Combine": ".combine",
    "Learner.SGDLearner": ".sgd_learner",
    "Learner.MomentumSGDLearner": ".momentum_sgd_learner",
    "Learner.Update": "_update",
    "Learner.GetMinibatchSize": "minibatch_size",
    "Learner.SetMinibatchSize": "minibatch_size=",
    "Learner.GetLearningRateSchedule": "_learning_rate_schedule",
    "Learner.SetLearningRateSchedule": "_learning_rate_schedule=",
    "MinibatchSourceConfig.GetMaxSamples": "max_samples",
    "MinibatchSourceConfig.SetMaxSamples": "max_samples=",
    "MinibatchSourceConfig.GetMaxSweeps": "max_sweeps",
    "MinibatchSourceConfig.SetMaxSweeps": "max_sweeps=",
    "MinibatchSource.TextFormatMinibatchSource": ".text_format_minibatch_source",
    "Trainer.CreateTrainer": ".create_trainer",
    "TrainingParameterScheduleDouble.GetMinibatchSize": "minibatch_size",
    "TrainingParameterScheduleDouble.SetMinibatchSize": "minibatch_size=",
    "Variable.PlaceholderVariable": ".placeholder_variable",
}
ADAPTERS: dict[str, Adapter] = {}
_TYPE_CODES = {np.float32: 1, np.float64: 2}


def adapts(*members: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        ADAPTERS.update(dict.fromkeys(members, adapter))
        return adapter

    return register


def positional(a: Arguments) -> list[Any]:
    """The arguments in order. A null at the end is left to the binding's default."""
    values = [value for name, value in a.items() if name != "T"]
    while values and values[-1] is None:
        values.pop()
    return values


def _typed(name: str, a: Arguments) -> str:
    return f"{name}_{'double' if a['T'] is np.float64 else 'float'}"


def _cpu(cntk: Connection) -> Remote:
    return cntk("DeviceDescriptor", "cpu_device")


def to_numpy(cntk: Connection, data: Remote) -> np.ndarray:
    """The elements of a view, a Value or a mask, with the shape reversed."""
    if is_a(data, "Value"):
        data = cntk(data, "data")
    if is_a(data, "NDArrayView") and cntk(data, "is_sparse"):
        sparse = data
        data = cntk("", "NDArrayView", cntk(sparse, "DataType"), 0, cntk(sparse, "shape"), _cpu(cntk))
        cntk(data, "copy_from", sparse)
    return cntk(data, "to_ndarray").reshape(cntk(data, "shape"))


def _dense_view(cntk: Connection, shape: tuple[int, ...], data: np.ndarray, a: Arguments) -> Remote:
    view = cntk("", "NDArrayView", data.astype(a["T"]), a["device"], False, False)
    return cntk(cntk(view, "as_shape", shape), "alias", a.get("readOnly", False))


def _sparse_view(cntk: Connection, shape: tuple[int, ...], a: Arguments) -> Remote:
    parts = a["nonZeroValues"].astype(a["T"]), np.int32(a["colStarts"]), np.int32(a["rowIndices"])
    return cntk("", "NDArrayView", shape, *parts, a["device"], a.get("readOnly", False), False)


@adapts("NDArrayView.NDArrayView")
def _view(cntk: Connection, _: str, a: Arguments) -> Remote:
    if "colStarts" in a:
        return _sparse_view(cntk, a["viewShape"], a)
    if "dataBuffer" in a:
        data = a["dataBuffer"][: a.get("numBufferElements")]
        return _dense_view(cntk, a["viewShape"], data[: math.prod(a["viewShape"])], a)
    return cntk("", "NDArrayView", a["dataType"], a.get("storageType", 0), a["viewShape"], a["device"])


@adapts("NDArrayView.RandomUniform")
def _random_uniform(cntk: Connection, owner: str, a: Arguments) -> Remote:
    return cntk(owner, _typed("random_uniform", a), *positional(a))


@adapts("NDArrayView.SetValue")
def _fill(cntk: Connection, view: Remote, a: Arguments) -> None:
    filled = cntk("", "NDArrayView", a["value"], cntk(view, "DataType"), cntk(view, "shape"), _cpu(cntk))
    cntk(view, "copy_from", filled)


@adapts("Value.Create", "Value.CreateBatch", "Value.CreateSequence", "Value.CreateBatchOfSequences")
def _value(cntk: Connection, owner: str, a: Arguments) -> Remote:
    shape = a.get("sampleShape", (a.get("dimension"),))
    place = a["device"], a["readOnly"]
    flags = [a["sequenceStartFlag"]] if "sequenceStartFlag" in a else a.get("sequenceStartFlags", [])
    if "dataBuffer" in a:
        a["batch"] = a["dataBuffer"][a["dataStart"] :][: a["dataSize"]]
    if "batch" in a and "sampleShape" in a:
        count = len(a["batch"]) // math.prod(shape)
        return cntk("", "Value", _dense_view(cntk, (count, 1, *shape), a["batch"], a))
    if "colStarts" in a:
        sequences = [_sparse_view(cntk, (a["sequenceLength"], *shape), a)]
    elif "batch" in a:
        sequences = [[index] for index in a["batch"]]
    else:
        sequences = [a["sequence"]] if "sequence" in a else a.get("sequences", a.get("batchOfSequences"))
    if any(isinstance(x, Remote) for x in sequences):
        return cntk(owner, "create", shape, sequences, flags, *place, a.get("createNewCopy", False))
    lists = [np.asarray(x).tolist() for x in sequences]
    if "dimension" in a or ("sequences" in a and np.asarray(sequences[0]).dtype.kind == "i"):
        skip = cntk(owner, "one_hot_skip")  # C# widens an int of -1 to it
        indices = [[skip if index < 0 else index for index in x] for x in lists]
        return cntk(owner, _typed("create_one_hot", a), shape, indices, flags, *place)
    return cntk(owner, _typed("create_dense", a), shape, lists, flags, *place)


@adapts("Value.GetDenseData")
def _dense_data(cntk: Connection, value: Remote, a: Arguments) -> list[np.ndarray]:
    variable = a["outputVariable"]
    if cntk(value, "is_sparse"):
        variable = cntk(
            "", "input_variable", cntk(variable, "shape"), int(variable.DataType), variable.DynamicAxes
        )
        dense = cntk("", "NDArrayView", to_numpy(cntk, value), _cpu(cntk), False, False)
        value = cntk("", "Value", dense, cntk(value, "mask"))
    views = cntk(value, "unpack_variable_value", variable, _cpu(cntk))
    return [to_numpy(cntk, view).ravel() for view in views]


@adapts("Value.GetOneHotData")
def _one_hot_data(cntk: Connection, value: Remote, a: Arguments) -> list[list[int]]:
    classes = a["outputVariable"].Shape[0]
    return [x.reshape(-1, classes).argmax(1).tolist() for x in _dense_data(cntk, value, a)]


@adapts("Variable.InputVariable")
def _input(cntk: Connection, _: str, a: Arguments) -> Remote:
    axes = [] if a["dynamicAxes"] is None else [a["dynamicAxes"]]
    settings = (a[name] for name in ("shape", "isSparse", "dataType", "needsGradient", "name"))
    return cntk("", "input_variable", *settings, *axes)


@adapts("Variable.DynamicAxes")
def _dynamic_axes(cntk: Connection, variable: Remote, _: Arguments) -> tuple[Remote, ...]:
    return cntk(variable, "dynamic_axes")[::-1]


@adapts("Variable.Variable")
def _output(cntk: Connection, _: str, a: Arguments) -> Remote:
    return cntk(a["function"], "output")


@adapts("Variable.ToFunction")
def _to_function(cntk: Connection, variable: Remote, _: Arguments) -> Remote:
    owner = cntk(variable, "owner")
    return cntk("", "as_composite", owner, cntk(owner, "name")) if owner else cntk("", "combine", [variable])


@adapts("Parameter.Parameter", "Constant.Constant")
def _stored(cntk: Connection, owner: str, a: Arguments) -> Remote:
    if "initValue" in a and "dataType" not in a:
        a = {"shape": a["shape"], "dataType": _TYPE_CODES[a["T"]]} | a
    return cntk("", owner, *positional(a))


@adapts("Constant.Scalar")
def _scalar(cntk: Connection, owner: str, a: Arguments) -> Remote:
    return cntk(owner, "scalar", *positional({"dataType": _TYPE_CODES[a["T"]]} | a))


@adapts("Function.Evaluate")
def _evaluate(cntk: Connection, function: Remote, a: Arguments) -> None:
    outputs = a["outputs"]
    fresh = [key for key, value in outputs.items() if value is None]
    cntk(function, "evaluate", a["inputs"], outputs, a["computeDevice"])
    outputs.update({key: cntk(outputs[key], "deep_clone") for key in fresh})


@adapts("Function.Save")
def _save(cntk: Connection, function: Remote, a: Arguments) -> bytes | None:
    if "filepath" in a:
        return cntk(function, "save", a["filepath"])
    with tempfile.TemporaryDirectory() as folder:
        cntk(function, "save", f"{folder}/model")
        return Path(folder, "model").read_bytes()


@adapts("Function.Load")
def _load(cntk: Connection, owner: str, a: Arguments) -> Remote:
    return cntk(owner, "load" if "filepath" in a else "load_from_buffer", *positional(a))


def _from_reader(a: Arguments) -> bool:
    return any(is_a(x, "MinibatchData") for x in a["arguments"].values())


@adapts("Trainer.TrainMinibatch")
def _train(cntk: Connection, trainer: Remote, a: Arguments) -> bool:
    if _from_reader(a):
        return cntk(trainer, "train_minibatch_overload_for_minibatchdata", *positional(a))
    sweep_end = a.get("isSweepEndInarguments", False)
    return cntk(trainer, "train_minibatch", a["arguments"], sweep_end, a["computeDevice"])


@adapts("Evaluator.TestMinibatch")
def _test(cntk: Connection, evaluator: Remote, a: Arguments) -> float:
    if _from_reader(a):
        a["arguments"] = {key: cntk(given, "data") for key, given in a["arguments"].items()}
    return cntk(evaluator, "test_minibatch", *positional(a))
