import struct
import subprocess
import sys
from pathlib import Path

import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DeviceDescriptor, Function, NDShape, SizeT
from cntk_bridge.values.dictionary import codec, schema
from tests.support.networks import mlp

CPU = DeviceDescriptor.CPUDevice


def refused(data, message, tmp_path, error=ValueError):
    (path := tmp_path / "bad.model").write_bytes(data)
    with pytest.raises(error, match=rf"Cannot load '.*bad\.model': .*{message}"):
        Function.Load(path, CPU)


def network():
    model = mlp(cntk_bridge, CPU)
    return CNTKLib.ElementDivide(model, model, "ratio")


@pytest.mark.parametrize("large", [False, True])
def test_every_truncation(large, monkeypatch):
    function = network()
    if large:
        monkeypatch.setattr(codec, "LARGEST_MESSAGE", len(function.Save()) - 1)
    data = function.Save()
    for length in range(len(data)):
        with pytest.raises(ValueError, match=f"Cannot load a buffer of {length} bytes"):
            Function.Load(data[:length], CPU)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not in the CNTKv2 format"),
        (b"PK\3\4" + bytes(40), "not in the CNTKv2 format"),
        (bytes(100), "not in the CNTKv2 format"),
        (b"\x08\x07\x12\x07pytorch", "not in the CNTKv2 format"),
        ("BCN\0BVersion".encode("utf-16-le"), "cut short"),
        (b"ktnc" + struct.pack("<I", 2**32 - 1), "cut short"),
        (b"\x08\x02", "'type' is missing"),
        (codec.encode({"Learners": []})[0], "the model is the file without '.ckp'"),
    ],
)
def test_foreign_files(data, message, tmp_path):
    refused(data, message, tmp_path)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Function.Load(tmp_path / "absent", CPU)


@pytest.mark.parametrize("large", [False, True])
def test_an_array_of_an_absurd_size(large, tmp_path):
    message = schema.message_class("Dictionary")()
    value = message.entries.add(key="w").value
    message.version, value.type, value.NDArrayView.data_type = 2, 11, 1
    value.NDArrayView.shape.dimensions.extend([2**40, 2**40])
    data = message.SerializeToString()
    header = b"ktnc" + struct.pack("<I", len(data))
    refused(header * large + data, r"needs \d{25} bytes, but has 0", tmp_path)


def test_absurd_nesting(tmp_path):
    message = inner = schema.message_class("Dictionary")()
    for _ in range(200):
        value = inner.entries.add(key="a").value
        value.type, inner = 10, value.Dictionary
    refused(message.SerializeToString(), "damaged", tmp_path)


KEYS, VALUES = (f"block_function_composite_arguments_map_{x}" for x in ("keys", "values"))


def output(record):
    return f"{record['uid']}_Output_0"


# Each changes the records of `network`, given by name or by operation.
DAMAGE = {
    "depends on itself": lambda r: r["hidden"]["inputs"].__setitem__(1, output(r["scores"])),
    "depends on itself ": lambda r: r["Block"][VALUES].__setitem__(0, output(r["Block"])),
    "contain one another": lambda r: r["Block"]["block_function_composite"].update(root=r["Block"]["uid"]),
    "not among its arguments": lambda r: r["Block"].update({KEYS: [], VALUES: []}),
    "used outside its block": lambda r: r["hidden"]["inputs"].__setitem__(0, r["Block"][KEYS][0]),
    "cannot be an argument": lambda r: r["Block"][KEYS].__setitem__(0, r["x"]["uid"]),
    "one value for each": lambda r: r["Block"][KEYS].pop(),
    "no variable with the uid 'nobody'": lambda r: r["hidden"].update(inputs=["nobody", "nobody"]),
    "Plus 'hidden' has only 1 output": lambda r: r["Tanh"].update(inputs=[r["hidden"]["uid"] + "_Output_1"]),
    "the same uid": lambda r: r["hidden"].update(uid=r["scores"]["uid"]),
    "Plus cannot take 3 operands": lambda r: r["hidden"]["inputs"].append(r["x"]["uid"]),
    "no operation with the code 98": lambda r: r["hidden"].update(op=SizeT(98)),
    "outputRank of Times is not a SizeT": lambda r: r["Times"]["attributes"].update(outputRank="1); exit("),
    "outputRank is missing": lambda r: r["Times"]["attributes"].clear(),
    "more than 2147483647 elements": lambda r: r["x"].update(shape=NDShape([4, 2**40])),
    "a shape of 1000 axes": lambda r: r["x"].update(shape=NDShape([1] * 1000)),
    r"value of shape \[5\]": lambda r: r["hidden.b"].update(shape=NDShape([2**40])),
    "cannot have these dynamic axes": lambda r: r["x"].update(dynamic_axis=[cntk_bridge.Axis(0)]),
    "inner dimensions": lambda r: r["x"].update(shape=NDShape([7])),
}
UNSUPPORTED = {
    "the operation LatticeSequenceWithSoftmax": lambda r: r["hidden"].update(op=SizeT(90)),
    "the user function 'Odd'": lambda r: r["hidden"].update(
        type="UserDefinedFunction", version=SizeT(0), user_defined_state={"op_name": "Odd", "state": {}}
    ),
    "version 25": lambda r: r["hidden"].update(version=SizeT(25)),
    "Float16 is not supported": lambda r: r["x"].update(data_type=SizeT(4)),
}


@pytest.mark.parametrize("message", DAMAGE | UNSUPPORTED)
def test_damaged_records(message, tmp_path):
    model = codec.decode(network().Save())
    records = model["inputs"] + model["primitive_functions"]
    named = {key: x for x in records for key in (x.get("name"), x["uid"].rstrip("0123456789"))}
    (DAMAGE | UNSUPPORTED)[message](named)
    error = ValueError if message in DAMAGE else NotImplementedError
    refused(codec.encode(model)[0], message.strip(), tmp_path, error)


def test_blocks_that_double_at_every_level(tmp_path):
    constant = cntk_bridge.Constant([1], cntk_bridge.DataType.Float, 1.0, CPU)
    model = codec.decode(CNTKLib.Negate(constant).Save())
    functions = model["primitive_functions"]
    plain = functions[0]
    for level in range(30):
        block = {"op": SizeT(57), "block_function_op_name": "B", KEYS: [], VALUES: []}
        block["block_function_composite"] = {"root": functions[-1]["uid"]}
        twins = [plain | block | {"uid": f"{side}{level}"} for side in "ab"]
        functions += [
            *twins,
            plain | {"uid": f"sum{level}", "op": SizeT(19), "inputs": [*map(output, twins)]},
        ]
    model["root"] = functions[-1]["uid"]
    refused(codec.encode(model)[0], "contain one another", tmp_path)


def test_mutated_files():
    """In a process of its own, so that a crash is a failure like any other."""
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "tests.serialization.fuzz", "0", "300"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    refused, ran = map(int, result.stdout.split()[-2:])
    assert refused > 100 and ran > 10
