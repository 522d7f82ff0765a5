import random
import tracemalloc

import pytest

from cntk_bridge import Function
from tests.serialization import fuzz
from tests.support.legacy_files import HWC, Network, acoustic_model, image_classifier, pack, shape, text


def changed(kind, name, *inputs, data=b"", version=18):
    net = acoustic_model(version)
    net.add(kind, name, *inputs, data=data)
    return net.file()


def with_matrix(matrix):
    return changed("LearnableParameter", "factor", data=pack("f", 0) + shape(1) + matrix + text("EMAT"))


def matrix(kind, layout, *sizes, size=4):
    return kind + text("BMAT") + pack("Q", size) + text("") + pack(f"i{len(sizes)}Q", layout, *sizes)


def test_every_truncation():
    net = Network(18)
    net.dense("z", net.input("x", 2), 2, 2)
    data = net.file()
    for length in range(len(data)):
        with pytest.raises(ValueError, match=f"Cannot load a buffer of {length} bytes"):
            Function.Load(data[:length])


DAMAGED = {
    "no node named 'gone'": changed("Tanh", "z", "gone"),
    "'h' depends on itself without a PastValue|'sum' depends on itself": changed("Plus", "sum", "in", "h"),
    "Plus cannot take 1 operands": changed("Plus", "sum", "in"),
    "'features' cannot take 1 operands": changed(
        "InputValue", "features", "factor", data=acoustic_model(18).nodes["features"][1]
    ),
    "'mean' was saved before it was computed": changed("Mean", "mean", "features", data=b"\0"),
    "'mean' does not have a value for each": changed(
        "Mean", "mean", "features", data=b"\1" + Network(18).matrix(3, 1)
    ),
    "shape of 40 axes": changed("Reshape", "grid", "half", data=pack("ii", 0, 0) + shape(*[1] * 40)),
    "more than 2147483647 elements": changed(
        "InputValue", "labels", data=pack("QQ", 0, 0) + shape(2**31, 2) + pack("If", 0, 0)
    ),
    "cut short": with_matrix(matrix(b"d", 0, 2**31, 2**31)),
    "neither dense nor sparse Float": with_matrix(matrix(b"d", 0, 1, 1, size=8)),
    "has 2 elements for the shape": with_matrix(matrix(b"d", 0, 2, 1) + bytes(8)),
    "a sparse matrix' has more than": with_matrix(matrix(b"s", 6, 0, 2**20, 2**20)),
    "indices do not fit": with_matrix(matrix(b"s", 6, 1, 1, 1) + pack("f3Q", 1, 5, 0, 1)),
    "two of its nodes are named": image_classifier(18).file().replace(text("conv2"), text("conv1")),
    "marker ENodeList is missing": changed("Tanh", "zz", "z", data=b"junk"),
    "it has no operations": Network(18).file(),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damage_is_named_and_allocates_little(message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"Cannot load a buffer.*({message})"):
            Function.Load(DAMAGED[message])
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def hwc():
    net = Network(4)
    net.convolution("conv", net.parameter("W", 3, 18), net.input("x", 2, 4, 4), 3, True, HWC)
    return net.file()


UNSUPPORTED = {
    "node 'z' is a 'KhatriRaoProduct', which is not supported": changed("KhatriRaoProduct", "z", "h", "h"),
    "version 32, which is newer": acoustic_model(32).file(),
    "Float16": acoustic_model(18).file().replace(text("float"), text("half")),
    "'conv' has the image layout HWC": hwc(),
    "EnvironmentInput node 'factor'": changed("EnvironmentInput", "factor", data=text("isTraining")),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_what_is_not_supported_is_named(message):
    with pytest.raises(NotImplementedError, match=message):
        Function.Load(UNSUPPORTED[message])


def test_mutated_files_load_or_are_refused():
    originals, outcomes = fuzz.legacy_originals(), set()
    for rng in map(random.Random, range(400)):
        try:
            Function.Load(fuzz.mutated(rng.choice(originals), rng))
            outcomes.add("loaded")
        except (ValueError, NotImplementedError):
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
