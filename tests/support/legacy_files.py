"""Writes networks as each revision of CNTK's version 1 format had them. CNTK 2.7 reads them all."""

import math
import struct

import numpy as np

from cntk_bridge import DataType
from tests.support.scenarios import evaluate_all, numbers

CHW, HWC = 1, 0


def pack(codes, *values):
    return struct.pack(f"<{codes}", *values)


def text(*strings):
    return "".join(f"{x}\0" for x in strings).encode("utf-16-le")


def shape(*lengths):
    return pack(f"I{len(lengths)}I", len(lengths), *lengths)


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values)


def names(strings):
    return pack("Q", len(strings)) + text(*strings)


class Network:
    """Each method adds a node and gives its name."""

    def __init__(self, version, dtype=np.float32):
        self.version = version
        self.dtype = np.dtype(dtype)
        self.nodes = {}
        self.criteria, self.outputs = [], []

    def since(self, version, data):
        return data if self.version >= version else b""

    def add(self, kind, name, *inputs, data=b""):
        self.nodes[name] = kind, data, inputs
        return name

    def file(self):
        precision = self.since(7, text("float" if self.dtype == np.float32 else "double"))
        criteria = "CriterionNodes" if self.version > 1 else "CriteriaNodes"
        groups = {"FeatureNodes": [], "LabelNodes": [], criteria: self.criteria}
        if self.version == 1:
            groups["NodesReqMultiSeqHandling"] = self.criteria
        groups |= {"EvalNodes": [], "OutputNodes": self.outputs}
        if self.version == 1:
            groups["PairNodes"] = []
        nodes = sorted(self.nodes.items())
        parts = [text("BCN"), self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))]
        parts.append(pack("Q", len(nodes)) + text("BNodeList"))
        parts += [precision + text(kind, name) + data for name, (kind, data, _) in nodes]
        parts.append(text("ENodeList", "BRelation"))
        parts += [text(name) + names(inputs) for name, (_, _, inputs) in nodes]
        parts.append(text("ERelation", "BRootNodes"))
        parts += [text(f"B{group}") + names(members) + text(f"E{group}") for group, members in groups.items()]
        parts.append(text("ERootNodes", "ECN"))
        return b"".join(parts)

    def matrix(self, rows, columns, low=-0.5, high=0.5):
        values = numbers(rows * columns, len(self.nodes), low, high).astype(self.dtype)
        head = (
            b"d"
            + text("BMAT")
            + pack("Q", self.dtype.itemsize)
            + text("unnamed")
            + pack("iQQ", 0, rows, columns)
        )
        return head + values.tobytes() + text("EMAT")

    def input(self, name, *lengths, kind="InputValue", axis="", layout=None):
        data = pack("QQ", np.prod(lengths), 0) + (layout or shape(*lengths))
        return self.add(
            kind, name, data=data + self.since(8, pack("I", 1) + text(axis)) + self.since(10, pack("f", 0))
        )

    def parameter(self, name, rows, columns, learns=True, low=-0.5, high=0.5, matrix=None):
        head = (
            pack("f", learns) + shape(rows, columns)
            if self.version >= 3
            else pack("?QQ", learns, rows, columns)
        )
        return self.add(
            "LearnableParameter", name, data=head + (matrix or self.matrix(rows, columns, low, high))
        )

    def times(self, name, left, right, kind="Times"):
        return self.add(
            kind, name, left, right, data=self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1))
        )

    def dense(self, name, x, size, width):
        product = self.times(f"{name}.t", self.parameter(f"{name}.W", size, width), x)
        return self.add("Plus", name, product, self.parameter(f"{name}.b", size, 1))

    def delay(self, kind, name, x, rows, steps=1):
        data = pack("i", steps) + (shape(rows, 1) if self.version >= 4 else pack("QQ", rows, 0))
        return self.add(kind, name, x, data=data + self.since(2, self.dtype.type(0.25).tobytes()))

    def dropout(self, name, x, seed_code="Q"):
        return self.add("Dropout", name, x, data=self.since(16, pack(f"{seed_code}Q", 7, 9)))

    def windows(self, window, out_channels, strides, padding, pooling=0, layout=CHW):
        data = (
            shape(*window)
            + shape(out_channels)
            + shape(*strides)
            + flags(True)
            + flags(*padding)
            + shape(0) * 2
        )
        data += pack("iiQ", pooling, layout, 0) + self.since(9, b"\0") + self.since(20, shape(0))
        return data + self.since(21, b"\0") + self.since(23, b"\0")

    def convolution(self, name, weights, x, out_channels, flat, layout=CHW):
        """3 x 3 and padded. A `flat` one is made as by the node for images alone."""
        if self.version < 5:
            return self.add(
                "Convolution",
                name,
                weights,
                x,
                data=pack("QQQQII?Q", 3, 3, 1, 1, out_channels, layout, True, 0),
            )
        window, strides = ([3, 3, 1], [1, 1, 1]) if flat else ([3, 3], [1])
        data = self.windows(window, out_channels, strides, [True], layout=layout) + pack("?", flat)
        return self.add("Convolution", name, weights, x, data=data + self.since(18, shape(1)))

    def normalization(self, name, x, size):
        inputs = [self.parameter(f"{name}.{role}", size, 1, role in "sb", 0.5, 1.5) for role in "sbmv"]
        if self.version >= 19:
            head = pack("f", 0) + shape(1)
            inputs.append(self.add("LearnableParameter", f"{name}.n", data=head + self.matrix(1, 1, 50, 50)))
        if self.version >= 6:
            count = b"\0" if self.version == 19 else pack("Q", 50)
            data = pack("?ddi", True, 100, 0, CHW) + count + pack("d?", 1e-3, True)
        else:
            revision = 0x10000 + min(self.version, 4)
            data = pack("ii??d", revision, revision, False, True, 100)
            data += self.since(2, pack("iQ", CHW, 50)) + self.since(3, pack("d?", 1e-3, True))
        return self.add("BatchNormalization", name, x, *inputs, data=data)

    def slice(self, name, x, begin, length):
        data = self.since(22, pack("i", 1)) + pack("qq", begin, length) + self.since(3, pack("i", 1))
        return self.add(
            "Slice" if self.version >= 3 else "RowSlice", name, x, data=data + self.since(27, pack("i", 1))
        )

    def criteria_of(self, z, classes):
        labels = self.input("labels", classes)
        self.criteria, self.outputs = [self.add("CrossEntropyWithSoftmax", "ce", labels, z)], [z]
        self.add("ErrorPrediction" if self.version < 10 else "ClassificationError", "errs", labels, z)
        return self


def image_classifier(version, dtype=np.float32):
    """As NDL's examples were, with every kernel and the last layer's weights as a matrix."""
    net = Network(version, dtype)
    x = net.input("features", 6, 6, 2)
    x = net.convolution("conv1", net.parameter("conv1.W", 3, 18), x, 3, flat=True)
    x = net.add("RectifiedLinear", "relu", net.normalization("bn", x, 3))
    x = net.add("MaxPooling", "pool1", x, data=pack("IIQQQ", 2, CHW, 3, 2, 1))
    x = net.convolution("conv2", net.parameter("conv2.W", 2, 27), x, 2, flat=False)
    if version >= 5:
        x = net.add("Pooling", "pool2", x, data=net.windows([2, 2], 1, [1], [False], pooling=2))
    else:
        x = net.add("AveragePooling", "pool2", x, data=pack("IIQQQ", 2, CHW, 2, 1, 1))
    return net.criteria_of(net.dense("z", net.dropout("drop", x), 3, 12), 3)


def detector(version, dtype=np.float32):
    """AlexNet's response normalisation, Inception's stacked channels, and Fast R-CNN's regions."""
    net = Network(version, dtype)

    def tensor(name, *lengths, low=-0.5, high=0.5, learns=True):
        data = pack("f", learns) + shape(*lengths) + net.matrix(lengths[0], math.prod(lengths[1:]), low, high)
        return net.add("LearnableParameter", name, data=data)

    def convolution(name, weights, x, window, out_channels):
        data = net.windows(window, out_channels, [1], [True]) + b"\0" + net.since(18, shape(1))
        return net.add("Convolution", name, weights, x, data=data)

    image = net.input("features", 6, 6, 2)
    x = convolution("conv", tensor("conv.W", 3, 3, 2, 4), image, [3, 3], 4)
    split = net.add(
        "Reshape", "split", net.add("ElementTimes", "x2", x, x), data=pack("ii", 3, 4) + shape(0, 1)
    )
    sums = convolution(
        "sums", tensor("lrn.W", 1, 1, 3, 1, low=0.1, high=0.1, learns=False), split, [1, 1, 3], 1
    )
    flat = net.add("Reshape", "flat", sums, data=pack("ii", 3, 5) + shape(0))
    base = net.add("Plus", "base", tensor("k", 1, low=2, high=2, learns=False), flat)
    x = net.add("ElementTimes", "lrn", x, net.add("Reciprocal", "inverse", base))
    x = net.add("RowStack", "mixed", x, image, data=pack("i", 3))
    corners = [tensor(name, 2, 2, low=n, high=n, learns=False) for name, n in (("from", 0), ("to", 48))]
    rois = net.input("rois", 4, 2)
    zeros = net.add("Minus", "zeros", rois, rois)
    regions = net.add("Plus", "regions", zeros, net.add("RowStack", "corners", *corners, data=pack("i", 1)))
    x = net.add("ROIPooling", "roi", x, regions, data=shape(2, 2) + net.since(26, pack("id", 1, 1 / 12)))
    z = net.add("Times", "z", tensor("z.W", 3, 2, 2, 6), x, data=pack("Qi", 1, 1))
    data = net.since(27, pack("i", 1)) + pack("i", 1) + text("LogSum") + net.since(24, b"\1")
    net.criteria = [net.add("SumElements", "ce", net.add("ReduceElements", "logsum", z, data=data))]
    return net


def acoustic_model(version, dtype=np.float32):
    """Precomputed statistics, a loop, and nodes under the names that they had at first."""
    net = Network(version, dtype)
    x = net.input("features", 4)
    mean = net.add("Mean", "mean", x, data=b"\1" + net.matrix(4, 1))
    scale = net.add("InvStdDev", "scale", x, data=b"\1" + net.matrix(4, 1, 1, 2))
    x = net.dense("in", net.add("PerDimMeanVarNormalization", "norm", x, mean, scale), 3, 4)
    before = net.delay("PastValue" if version > 1 else "Delay", "before", "h", 3)
    peephole = net.add("DiagTimes", "peep", net.parameter("peep.W", 3, 1), before)
    total = net.add("Plus", "sum", net.add("Plus", "part", x, peephole), net.dense("rec", before, 3, 3))
    h = net.add("Sigmoid", "h", total)
    parts = (
        net.slice("tail", h, 1, 2),
        net.delay("FutureValue", "after", h, 3, 2),
        net.add("SumColumnElements", "all", h),
    )
    stack = net.add("RowStack", "stack", *parts, data=net.since(3, pack("i", 1)))
    scaled = net.add("Scale", "half", net.parameter("factor", 1, 1, False, 0.5, 0.5), stack)
    grid = net.add("Reshape", "grid", scaled, data=pack("ii", 0, 0) + shape(2, 0))
    turned = net.add("Transpose", "turned", grid, data=net.since(3, pack("ii", 1, 2)))
    data = net.since(27, pack("i", 1)) + pack("i", 2) + text("Plus") + net.since(24, b"\1")
    sums = net.add("ReduceElements", "sums", turned, data=data)
    return net.criteria_of(net.times("z", net.parameter("z.W", 3, 3), sums, "TransposeTimes"), 3)


def sequence_classifier(version, dtype=np.float32):
    """Sparse words on an axis of their own, of which the last is chosen as BrainScript's library does it."""
    net = Network(version, dtype)
    words = net.input("words", 5, kind="SparseInputValue", axis=net.add("DynamicAxis", "t"))
    x = net.times("embedded", net.parameter("E", 3, 5), words)
    one = net.parameter("one", 1, 1, False, 1, 1)
    ones = net.add("ReconcileDynamicAxis" if version >= 10 else "ReconcileMBLayout", "ones", one, x)
    is_last = net.add("Less", "isLast", net.delay("FutureValue", "next", ones, 1), one)
    where = net.add("Where", "where", is_last, data=net.since(11, text("WhereNodeAxis")))
    last = net.add("GatherPacked", "last", net.add("PackedIndex", "index", x, where), x)
    limited = net.add("Clip", "clip", net.add("Negate", "low", one), one, net.dense("d", last, 3, 3))
    chosen = net.add("If", "if", net.add("Greater", "sign", limited, last), limited, last)
    target = net.parameter("target", 3, 1, False, 1, 1)
    net.add(
        "Logistic",
        "logistic",
        net.add("ReconcileDynamicAxis", "y", target, last),
        net.add("Sigmoid", "p", chosen),
    )
    net.add("SumElements", "total", chosen)
    net.criteria = [net.add("SquareError", "ce", last, limited)]
    return net


def translator(version, dtype=np.float32):
    """As in BrainScript's sequence-to-sequence models, selections of different lengths share an axis name."""
    net = Network(version, dtype)
    raw, one = net.input("labels", 3), net.parameter("one", 1, 1, False, 1, 1)
    ones = net.add("ReconcileDynamicAxis", "ones", one, raw)
    is_first = net.add("Less", "isFirst", net.delay("PastValue", "previous", ones, 1), one)

    def index(name, condition):
        where = net.add("Where", f"{name}.where", condition, data=text("WhereNodeAxis"))
        return net.add("PackedIndex", f"{name}.index", raw, where)

    def gather(name, condition, x):
        return net.add("GatherPacked", name, index(name, condition), x)

    is_later = net.add("Minus", "isLater", one, is_first)
    start = net.dense("state", gather("start", is_first, raw), 3, 3)
    padded = net.add("ScatterPacked", "padded", is_first, index("back", is_first), start)
    everywhere = net.add("If", "all", is_first, padded, net.delay("PastValue", "before", "all", 3))
    z = net.dense("z", gather("context", is_later, everywhere), 3, 3)
    net.criteria = [net.add("CrossEntropyWithSoftmax", "ce", gather("rest", is_later, raw), z)]
    net.outputs = [z]
    return net


def batch(api, model, device):
    """Two sequences of three steps for each input: one-hot for labels and sparse inputs."""
    found = {}
    for i, x in enumerate(model.Arguments):
        size, steps = x.Shape.TotalSize, 3 if len(x.DynamicAxes) == 2 else 1
        dtype = np.float64 if x.DataType == DataType.Double else np.float32
        classes = np.arange(2 * steps).reshape(2, steps) % size
        if x.IsSparse:
            found[x] = api.Value.CreateBatchOfSequences(size, classes.tolist(), device, dataType=x.DataType)
        else:
            data = np.eye(size)[classes] if x.Name == "labels" else numbers(2 * steps * size, i, 0, 2)
            found[x] = api.Value.CreateBatchOfSequences(x.Shape, [*data.astype(dtype).reshape(2, -1)], device)
    return found


def behaviour(api, model, device):
    """The outputs, the losses of two steps on the output `ce`, and the values that they leave."""
    data, lib = batch(api, model, device), api.CNTKLib
    outputs = evaluate_all(api.Function.Combine([x for x in model.Outputs if x.IsOutput]), data, device)
    loss = api.Function.AsComposite(model.FindByName("ce"))
    learner = lib.SGDLearner(loss.Parameters(), api.TrainingParameterScheduleDouble(0.05, 1))
    trainer, losses = lib.CreateTrainer(loss, loss, [learner]), []
    for _ in range(2):
        trainer.TrainMinibatch(data, False, device)
        losses.append(trainer.PreviousMinibatchLossAverage())
    return outputs, losses, np.concatenate([np.ravel(x.GetValue()) for x in model.Inputs if not x.IsInput])
