"""Valid arguments for every member of the API, made afresh for each call."""

import itertools
import re
from functools import cached_property
from pathlib import Path
from unittest import mock

import numpy as np

import cntk_bridge as api
from cntk_bridge import Axis, CNTKLib, DataType, NDShape, Value, Variable

CPU = api.DeviceDescriptor.CPUDevice
DOUBLE = DataType.Double
STEPS = [[1.0, 2, 3, 4, 5, 6, 7, 8], [9.0, 10, 11, 12]]


def view(*shape):
    return api.NDArrayView(shape, np.arange(1.0, np.prod(shape) + 1), CPU)


def variable(*shape):
    return Variable.InputVariable(shape, DOUBLE)


def parameter(*shape):
    return api.Parameter(view(*shape))


def schedule(value=0.25):
    return api.TrainingParameterScheduleDouble(value, 2)


def layout():
    result = api.MBLayout(2, 3)
    result.AddSequence(7, 0, 0, 2)
    result.AddSequence(8, 1, 0, 1)
    result.AddGap(0, 2, 3)
    result.AddGap(1, 1, 3)
    return result


class Examples:
    """Objects that belong together. Files go into the working directory."""

    x = cached_property(lambda self: Variable.InputVariable([4], DOUBLE, "x"))
    w = cached_property(lambda self: api.Parameter(view(4), "w"))
    model = cached_property(lambda self: CNTKLib.ElementTimes(self.w, self.x, "product"))
    loss = cached_property(lambda self: CNTKLib.ReduceSum(self.model, Axis(0), "loss"))
    gradient = cached_property(lambda self: api.Constant(view(4)))
    hole = cached_property(lambda self: CNTKLib.PlaceholderVariable("hole"))
    value = cached_property(lambda self: Value.CreateBatchOfSequences([4], STEPS, CPU, dataType=DOUBLE))
    sparse = cached_property(lambda self: Value.CreateSequence(4, [1, 3], CPU, dataType=DOUBLE))
    learner = cached_property(lambda self: CNTKLib.MomentumSGDLearner([self.w], schedule(), schedule(0.5)))
    streams = cached_property(lambda self: [api.StreamConfiguration("x", 4)])
    deserializer = cached_property(lambda self: CNTKLib.CTFDeserializer(self.ctf, self.streams))
    source = cached_property(
        lambda self: api.MinibatchSource.TextFormatMinibatchSource(self.ctf, self.streams, 9, False)
    )
    vocabulary = cached_property(lambda self: api.Vocabulary(self.corpus, 1))
    ctf = property(lambda self: self.file("data.ctf", "".join(f"|x {i} 2 {i * i} 4\n" for i in range(9))))
    corpus = property(lambda self: self.file("corpus.txt", "the cat sat on the mat " * 6))

    @cached_property
    def trainer(self):
        trainer = api.Trainer.CreateTrainer(self.model, self.loss, self.loss, [self.learner])
        trainer.TrainMinibatch({self.x: self.value}, False, CPU)
        return trainer

    @cached_property
    def session(self):
        session = api.TrainingSession(self.trainer, self.array_source(), 2)
        session.ShowProgress = False
        session.CheckpointEvery(100, api.DataUnit.Sweep, "checkpoint")
        return session

    @cached_property
    def timed(self):
        """The trainer, after a step whose kernels each seem to have taken a second."""
        CNTKLib.EnableNodeTiming()
        with mock.patch("cntk_bridge.runtime.timing.perf_counter", itertools.count().__next__):
            trainer = self.trainer
        CNTKLib.DisableNodeTimeing()
        return trainer

    def array_source(self):
        return api.ArrayMinibatchSource({"x": self.value}, 2)

    @staticmethod
    def file(name, text):
        Path(name).write_text(text)
        return name

    @staticmethod
    def saved(save):
        save("saved")
        return "saved"


def descend(parameter, gradient, rate=None):
    step = gradient if rate is None else CNTKLib.ElementTimes(rate, gradient)
    return CNTKLib.Assign(parameter, CNTKLib.Minus(parameter, step))


def dictionary(e):
    return CNTKLib.UniformInitializer(0.5, 3)


# By the C# type. These also serve as the objects whose members are called.
BY_TYPE = {
    "bool": lambda e: True,
    "int": lambda e: 1,
    "uint": lambda e: 2,
    "long": lambda e: 2,
    "ulong": lambda e: 3,
    "float": lambda e: 0.5,
    "double": lambda e: 0.375,
    "T": lambda e: 0.125,
    "string": lambda e: "größe",
    "byte[]": lambda e: e.model.Save(),
    "T[]": lambda e: np.arange(8.0),
    "double[]": lambda e: np.arange(4.0),
    "float[]": lambda e: np.arange(4, dtype=np.float32),
    "int[]": lambda e: [2, 3],
    "IEnumerable<T>": lambda e: np.arange(12.0),
    "IEnumerable<int>": lambda e: [1, 3],
    "IEnumerable<bool>": lambda e: [True, False],
    "IEnumerable<IEnumerable<T>>": lambda e: STEPS,
    "IEnumerable<IEnumerable<int>>": lambda e: [[1, 3], [2]],
    "IEnumerable<NDArrayView>": lambda e: [view(4, 2), view(4, 1)],
    "IEnumerable<Parameter>": lambda e: [e.w],
    "IEnumerable<Variable>": lambda e: [e.model.Output, e.loss.Output],
    "IEnumerable<DeviceDescriptor>": lambda e: [],
    "List<List<T>>": lambda e: [],
    "List<List<int>>": lambda e: [],
    "Action": lambda e: int,
    "Func<Parameter, Variable, Function>": lambda e: descend,
    "Func<Parameter, Variable, Variable, Function>": lambda e: descend,
    "IEnumerable<double>": lambda e: np.arange(3.0),
    "IDictionary<Variable, StreamInformation>": lambda e: {e.x: e.source.StreamInfo("x")},
    "AdditionalLearningOptions": lambda e: api.AdditionalLearningOptions(l2RegularizationWeight=0.5),
    "Axis": lambda e: Axis(0),
    "AxisVector": lambda e: [Axis(0)],
    "BoolVector": lambda e: [True],
    "CNTKDictionary": dictionary,
    "Constant": lambda e: api.Constant(view(4), "c"),
    "CooccurrenceMinibatchSource": lambda e: api.CooccurrenceMinibatchSource(e.corpus, e.vocabulary),
    "DataType": lambda e: DOUBLE,
    "DeviceDescriptor": lambda e: CPU,
    "DictionaryValue": lambda e: api.DictionaryValue("text"),
    "DictionaryVector": lambda e: [e.deserializer],
    "DistributedCommunicator": lambda e: CNTKLib.MPICommunicator(),
    "DistributedLearner": lambda e: CNTKLib.CreateDataParallelDistributedLearner(
        CNTKLib.MPICommunicator(), e.learner
    ),
    "DistributedWorkerDescriptor": lambda e: CNTKLib.MPICommunicator().CurrentWorker(),
    "DoubleVector": lambda e: [4.0, 8.0],
    "Evaluator": lambda e: CNTKLib.CreateEvaluator(e.loss),
    "FloatVector": lambda e: [0.5, 0.25],
    "Function": lambda e: e.loss,
    "FunctionVector": lambda e: [e.loss],
    "HTKFeatureConfiguration": lambda e: api.HTKFeatureConfiguration("a", "b", 1, 2, 3, False),
    "HTKFeatureConfigurationVector": lambda e: [BY_TYPE["HTKFeatureConfiguration"](e)],
    "Interactions": lambda e: api.Interactions.Generate(5, 200),
    "IntVector": lambda e: [1],
    "LayerProfile": lambda e: e.timed.GetProfile().Layers[0],
    "Learner": lambda e: e.learner,
    "LearnerVector": lambda e: [e.learner],
    "MBLayout": lambda e: layout(),
    "MinibatchData": lambda e: api.MinibatchData(e.value, 2, 3, False),
    "MinibatchInfo": lambda e: api.MinibatchInfo(),
    "MinibatchSource": lambda e: e.source,
    "MinibatchSourceConfig": lambda e: api.MinibatchSourceConfig([e.deserializer]),
    "ModelFormat": lambda e: api.ModelFormat.CNTKv2,
    "NDArrayView": lambda e: view(4),
    "NDMask": lambda e: e.value.Mask,
    "NDShape": lambda e: NDShape([4]),
    "PairFloatFloat": lambda e: (0.5, 0.75),
    "PairIntInt": lambda e: (2, 3),
    "PairSizeTInt": lambda e: (2, -1),
    "PairSizeTSizeT": lambda e: (1, 2),
    "PairDoubleDouble": lambda e: (0.5, 0.75),
    "Parameter": lambda e: e.w,
    "ParameterVector": lambda e: [e.w],
    "Profile": lambda e: e.timed.GetProfile(),
    "ProgressBar": lambda e: api.ProgressBar(e.trainer, 10),
    "ProgressWriter": lambda e: api.ProgressWriter(1, 0, 1, 0, 0, 0),
    "ProgressWriterVector": lambda e: [BY_TYPE["ProgressWriter"](e)],
    "SequenceInfo": lambda e: layout().Sequences[1],
    "SizeTVector": lambda e: [1],
    "StorageFormat": lambda e: api.StorageFormat.Dense,
    "StreamConfiguration": lambda e: e.streams[0],
    "StreamConfigurationVector": lambda e: e.streams,
    "StreamInformation": lambda e: e.source.StreamInfo("x"),
    "StringVector": lambda e: ["a"],
    "TensorBoardProgressWriter": lambda e: api.TensorBoardProgressWriter("events"),
    "MatmulPrecision": lambda e: api.MatmulPrecision.Full,
    "TraceLevel": lambda e: api.TraceLevel.Warning,
    "Trainer": lambda e: e.trainer,
    "TrainingSession": lambda e: e.session,
    "TrainingParameterScheduleDouble": lambda e: schedule(),
    "UnorderedMapParameterNDArrayViewPtr": lambda e: {e.w: view(4)},
    "UnorderedMapStreamInformationPairNDArrayViewPtrNDArrayViewPtr": lambda e: {
        e.source.StreamInfo("x"): (None, None)
    },
    "UnorderedMapVariableMinibatchData": lambda e: {e.x: api.MinibatchData(e.value)},
    "UnorderedMapVariableValuePtr": lambda e: {e.x: e.value},
    "UnorderedMapVariableVariable": lambda e: {e.x: variable(4)},
    "Validation": lambda e: api.Validation([e.loss], e.array_source(), 2),
    "Value": lambda e: e.value,
    "Variable": lambda e: e.x,
    "VariableKind": lambda e: api.VariableKind.Parameter,
    "VariableVector": lambda e: [e.x, e.w],
    "VectorPairSizeTDouble": lambda e: [api.PairSizeTDouble(1, 0.5), api.PairSizeTDouble(2, 0.25)],
    "Vocabulary": lambda e: e.vocabulary,
    "WordVectors": lambda e: api.WordVectors(e.vocabulary, view(2, 5)),
}

SAME_AS = {
    "IDictionary<StreamInformation, Tuple<NDArrayView, NDArrayView>>": (
        "UnorderedMapStreamInformationPairNDArrayViewPtrNDArrayViewPtr"
    ),
    "IDictionary<Variable, MinibatchData>": "UnorderedMapVariableMinibatchData",
    "IDictionary<Variable, Value>": "UnorderedMapVariableValuePtr",
    "IDictionary<Variable, Variable>": "UnorderedMapVariableVariable",
    "IList<CNTKDictionary>": "DictionaryVector",
    "IList<string>": "StringVector",
    "Tuple<float, float>": "PairFloatFloat",
    "Tuple<int, int>": "PairIntInt",
}

IMAGE = lambda e: variable(4, 4, 2)  # noqa: E731
HOLED = lambda e: CNTKLib.Plus(e.w, e.hole)  # noqa: E731

# The first pattern that matches "Type.Member(name" or "Type.Member(name: type" wins. The name of the
# object whose member is called is `this`.
BY_NAME = {
    r"Variable.Variable\(dynamicAxes": [],
    r".*\((dynamicAxes)": lambda e: [Axis.DefaultBatchAxis()],
    r"Function.Gradients\(gradients": lambda e: {e.w: None},
    r"Function.Gradients\(gradientRoot": lambda e: e.model.Output,
    r"Function.Gradients\(this": lambda e: e.model,
    r"Learner.Update\(gradientValues: IDictionary<Variable, Value>": lambda e: {e.w: Value(view(4))},
    r".*\((outputs|outputsToFetch|outputsToEvaluate)": lambda e: {e.model.Output: None},
    r".*\((readOnly|distributed|perWorkerLocalValue|acquireDeviceLock)": False,
    r".*\(seed": 5,
    r"CooccurrenceMinibatchSource.*\(numberOfWorkers": 2,
    # Convolution and pooling
    r".*Conv.*SequenceShape\(convolutionMap": lambda e: parameter(3, 1, 2, 2),
    r".*Conv.*\(convolutionMap": lambda e: parameter(3, 3, 2, 2),
    r".*Conv.*SequenceShape\(operand": lambda e: variable(4, 2),
    r".*(Conv|ooling|ImageScaler|LocalResponse|SpaceToDepth).*\((operand|poolingInput)": IMAGE,
    r".*Crop\(node.*": IMAGE,
    r".*Conv.*\(strides": NDShape([1, 1, 2]),
    r".*Conv.*\(sharing": [True],
    r".*Conv.*\(autoPadding": [True, True, False],
    r".*Conv.*\(dilation": NDShape([1]),
    r".*Conv.*\((groups|reductionRank)": 1,
    r".*Conv.*\(maxTempMemSizeInSamples": 0,
    r".*Conv.*\((sequential|transpose)": False,
    r".*Conv.*\(outputShape": NDShape([0]),
    r".*Conv.*\((lower|upper)Pad": [1, 1, 0],
    r".*ooling\((.*WindowShape|roiOutputShape)": NDShape([1, 1]),
    r".*ooling\(strides": NDShape([1]),
    r".*ooling\(autoPadding": [False],
    r".*ooling\((lower|upper)Pad": [0],
    r".*ooling\((poolingType|UnpoolingType)": api.PoolingType.Max,
    r".*\(depthRadius": 0,
    r".*\(rois": lambda e: variable(4, 3),
    r".*Crop\(ancestor.*": lambda e: e.x,
    r".*Crop\(offset.": 0,
    r".*DepthToSpace\(operand": lambda e: variable(2, 2, 4),
    r".*BatchNormalization\((scale|bias)": lambda e: parameter(4),
    r".*BatchNormalization\(running(Mean|InvStd)": lambda e: api.Constant(view(4)),
    r".*BatchNormalization\(runningCount": lambda e: api.Constant(view(1)),
    r".*BatchNormalization\(spatial": False,
    r".*MeanVarianceNormalization\(operand": IMAGE,
    # Other operations
    r".*Bilinear\((operand|referent)": IMAGE,
    r".*UpsampleBilinear\(scale": 1.5,
    r".*ScaledDotProductAttention\(mask": lambda e: CNTKLib.ReduceSum(e.x, Axis(0)).Output,
    r".*ScaledDotProductAttention\(axis": lambda e: Axis.OperandSequenceAxis(),
    r".*(Times|Gemm|operator \*)\((leftOperand|operandA|operandB|operandC|v1)": lambda e: parameter(4, 4),
    r".*\(outputRank": 1,
    r".*Times\(inferInputRankToMap": -1,
    r".*Slice\(endIndex: IntVector": [3],
    r".*Slice\(endIndex": 3,
    r".*\((low|rangeBegin|min: double)": 0.125,
    r".*\((inc|max: double)": 1.5,
    r".*Reshape\((newShape|replacementShape)": NDShape([2, 2]),
    r".*\((endAxis|axis2)": Axis(1),
    r".*(Squeeze)\(operand": lambda e: variable(1, 4),
    r".*(EyeLike|Transpose)\(operand": lambda e: parameter(2, 2),
    r".*\(permutation": [Axis(1), Axis(0)],
    r".*(RandomSample.*|Assign|ToBatch)\((operand|arg0)": lambda e: parameter(4),
    r".*\((condition|gains|groupId)": lambda e: variable(1),
    r".*(LambdaRank|NDCGAt.|HitRatioAtK)\((prediction|scores|labels)": lambda e: variable(1),
    r".*(ToSequence.*|UnpackBatch)\(operand": lambda e: CNTKLib.InputVariable(
        [4, 3], DOUBLE, [Axis.DefaultBatchAxis()]
    ),
    r".*\(sequenceLengths": lambda e: CNTKLib.InputVariable([], DOUBLE, [Axis.DefaultBatchAxis()]),
    r".*\(initialState": lambda e: e.w,
    r".*GatherOp\(reference": lambda e: parameter(4, 4),
    r".*RNNStack\(weights": lambda e: api.Parameter([-1, -1], DOUBLE, 0.5, CPU),
    r".*\(recurrentOp": "gru",
    r".*Variable\((isSparse|needsGradient)": False,
    # Functions and files
    r"Function.(Evaluate|RootFunction)\(this": lambda e: e.loss,
    r"Function.Block.*\(this": lambda e: CNTKLib.Softplus(e.x).RootFunction,
    r"Function.SetName\(this": lambda e: CNTKLib.Square(e.x),
    r"Function.(ReplacePlaceholders?|Placeholders)\(this": HOLED,
    r".*\(placeholderReplacements": lambda e: {e.hole: e.x},
    r"Function.Find.*\(name": "product",
    r"Function.(Load|Restore)\(filepath": lambda e: e.saved(e.loss.Save),
    r"CNTKDictionary.Load\(filename": lambda e: e.saved(dictionary(e).Save),
    r"DictionaryValue.Load\(filename": lambda e: e.saved(api.DictionaryValue(3).Save),
    r"CNTKDictionary.Add\(other": lambda e: api.CNTKDictionary({"more": 1}),
    r"(Parameter.Parameter\(variable|Variable.(GetValue|CurrentValueTimeStamp)\(this)": lambda e: e.w,
    r"Constant.Constant\(variable": BY_TYPE["Constant"],
    r"Axis.StaticAxisIndex\(this": Axis(2),
    r"NDShape.*\(this": NDShape([2, 3, 4]),
    r"DeviceDescriptor.GPUDevice\(deviceId": 0,
    # Training
    r"Evaluator.GetProfile\(this": lambda e: e.timed,
    r"Function.GetProfile\(this": lambda e: e.timed.LossFunction(),
    r".*\(totalMinibatches": 9,
    r".*BlockMomentum.*\(blockSize": 8,
    r".*UniversalLearner\(gradients": lambda e: [e.gradient],
    r".*UniversalLearner\(updateFunc": lambda e: descend(e.w, e.gradient),
    r"Trainer.RestoreFromCheckpoint\(filePath": lambda e: e.saved(e.trainer.SaveCheckpoint),
    r"Learner.RestoreFromCheckpoint\(arg0": lambda e: e.learner.CreateCheckpoint(),
    r"TrainingParameterScheduleDouble.Deserialize\(dictionary": lambda e: schedule().Serialize(),
    r"Evaluator.*\(outputsToFetch": lambda e: {e.loss.Output: None},
    r"TrainingSession.TrainingSession\(source|Validation.Validation\(source": lambda e: e.array_source(),
    r"(TrainingSession|Validation).*\(streams": lambda e: {e.x: e.array_source().StreamInfo("x")},
    # Values
    r"Value.(GetOneHotData|GetSparseData|CopyVariableValueTo)\(this": lambda e: e.sparse,
    r"Value.CopyDenseDataTo\(destination": lambda e: np.zeros(64),
    r"Value.Value\(data": lambda e: e.value.Data,
    r"Value.*\(dimension": 4,
    r"Value.*\(dataSize": 4,
    r"Value.*\(sequenceLength": 2,
    r"Value.*\(sequenceStartFlag": False,
    r"Value.CreateFromLayout\(samples: IEnumerable<int>": [1, 0, 3],
    r".*\(colStarts": [0, 1, 4],
    r".*\(rowIndices": [1, 0, 2, 3],
    r"Value.*\(nonZeroValues": np.arange(1.0, 5),
    r"NDArrayView.NDArrayView\(viewShape": NDShape([4, 2]),
    r"NDArrayView.*\(dataBuffer: float\[\]": np.arange(8, dtype=np.float32),
    r"NDArrayView.*\(dataBuffer": np.arange(8.0),
    r".*\(numBufferElements": 8,
    r".*\(numNonZeroValues": 4,
    r".*\((startOffset|extent)": [2],
    r".*\((sectionOffset|offset: IEnumerable<int>)": [0, 1],
    r".*\(sectionShape": NDShape([1, 1]),
    r"MBLayout.Add.*\(this": lambda e: api.MBLayout(2, 3),
    r"MBLayout.Add.*\(end": 3,
    r".*\(workers": 2,
    r".*\(workerRank": 1,
    r".*GetNextMinibatch\(minibatchSizeInSequences": 0,
    # Readers
    r".*\((dataFilePath|fileName)": lambda e: e.ctf,
    r".*ImageDeserializer\((transforms|deserializers)": lambda e: [CNTKLib.ReaderScale(2, 2, 1)],
    r".*ImageDeserializer\(imageStreamName": "image",
    r".*\(cropType": "center",
    r".*\(areaRatio": (0.0, 0.0),
    r".*\(maxSamples": api.MinibatchSource.InfinitelyRepeat,
    r"MinibatchSource.StreamInfo\(variableToMatch": lambda e: Variable.InputVariable([4], DataType.Float),
    r"Interactions.Generate\(users": 5,
    r"Interactions.Generate\(items": 200,
    r"Interactions.Interactions\(path": lambda e: e.file(
        "ratings.csv", "".join(f"{i % 3},{i},5,{i}\n" for i in range(12))
    ),
    r".*\(jitterType": "uniRatio",
    r".*\(interpolations": "cubic",
    r".*\(scaleMode": "pad",
    r"MinibatchSource.StreamInfo\(streamName": "x",
    r"MinibatchSource.RestoreFromCheckpoint\(arg0": lambda e: e.source.GetCheckpointState(),
    r"ArrayMinibatchSource.*\(streams": lambda e: {"x": e.value},
    r"ArrayMinibatchSource.*\(sizeStream": "x",
    r"ArrayMinibatchSource.*\(truncationLength": 0,
    r"(Vocabulary|Cooccurrence).*\(path|.*\(corpus": lambda e: e.corpus,
    r"WordVectors.Load\(path": lambda e: e.saved(BY_TYPE["WordVectors"](e).Save),
    r"WordVectors.Load\(entry": "",
    r".*\(word": "cat",
    r".*\((table|contextTable)": lambda e: view(2, 5),
}


def argument(examples, member, name, type_name):
    """In the form that a port would pass: a vector, pair or map has its C# class."""
    label = f"{member.owner}.{member.name}({name}"
    value = next(
        (
            value
            for pattern, value in BY_NAME.items()
            if re.fullmatch(pattern, label) or re.fullmatch(pattern, f"{label}: {type_name}")
        ),
        None,
    )
    if value is None:
        value = _by_type(type_name)
    value = value(examples) if callable(value) else value
    return getattr(api, type_name)(value) if type_name in api.containers.__all__ else value


def _by_type(name):
    name = SAME_AS.get(name) or re.sub(r"^IList<(\w+)>$", r"\1Vector", name)
    if name in BY_TYPE:
        return BY_TYPE[name]
    kind = api.DictionaryValue.Type if name == "DictionaryValue.Type" else getattr(api, name)
    if not hasattr(kind, "__members__"):
        raise LookupError(f"examples.py needs an example of {name}")
    return list(kind)[1]
