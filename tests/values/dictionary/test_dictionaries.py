import subprocess
import sys

import numpy as np
import pytest

from cntk_bridge import Axis, CNTKDictionary, DeviceDescriptor, DictionaryValue, NDArrayView, NDShape, SizeT
from cntk_bridge.values.dictionary import codec

CPU, Type = DeviceDescriptor.CPUDevice, DictionaryValue.Type
VALUES = {
    Type.None_: None,
    Type.Bool: False,
    Type.Int: -(2**31),
    Type.SizeT: SizeT(2**64 - 1),
    Type.Float: np.float32(0.1),
    Type.Double: 0.1,
    Type.String: "größe ✓",
    Type.NDShape: NDShape([2, -1, -3]),
    Type.Axis: Axis("steps"),
    Type.Vector: [1, [], [Axis(-1), Axis.AllAxes(), Axis.DefaultBatchAxis(), NDShape()], {}],
    Type.Dictionary: {"a": {"b": NDArrayView([], np.float64([7]), CPU)}},
    Type.NDArrayView: NDArrayView([3, 2], range(6), CPU),
}
EVERYTHING = CNTKDictionary({kind.name: value for kind, value in VALUES.items()})


@pytest.mark.parametrize("kind", VALUES)
def test_a_value_keeps_its_type(kind, tmp_path):
    DictionaryValue(VALUES[kind]).Save(tmp_path / "value")
    loaded = DictionaryValue.Load(tmp_path / "value")
    assert (loaded.ValueType(), loaded.HasValue()) == (kind, kind != Type.None_)
    assert [other for other in VALUES if not loaded.AreNotEqual(DictionaryValue(VALUES[other]))] == [kind]


@pytest.mark.parametrize("limit", [codec.LARGEST_MESSAGE, 600])
def test_a_dictionary_comes_back_whole(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "LARGEST_MESSAGE", limit)
    EVERYTHING.Save(path := tmp_path / "new folder" / "settings")
    assert path.read_bytes().startswith(b"ktnc") == (limit == 600)
    assert CNTKDictionary.Load(path).AreEqual(EVERYTHING)
    assert list(path.parent.iterdir()) == [path]


def test_cntk_reads_and_writes_the_same(from_cntk, tmp_path):
    def scenario(api, device):
        DictionaryValue(EVERYTHING).Save(tmp_path / "ours")
        api.DictionaryValue.Load(tmp_path / "ours").Save(tmp_path / "theirs")
        return (tmp_path / "theirs").read_bytes()

    assert codec.decode(from_cntk(scenario), "DictionaryValue", CNTKDictionary).AreEqual(EVERYTHING)


def test_an_empty_array(tmp_path):
    CNTKDictionary(empty=NDArrayView([0], [], CPU)).Save(tmp_path / "settings")
    assert CNTKDictionary.Load(tmp_path / "settings")["empty"].Shape == (0,)


def test_numbers_of_different_types_differ():
    ones = [DictionaryValue(1, kind) for kind in (Type.Int, Type.SizeT, Type.Float, Type.Double)]
    assert [DictionaryValue.TypeName(x.ValueType()) for x in ones] == ["Int", "SizeT", "Float", "Double"]
    assert [[a.AreEqual(b) for b in ones] for a in ones] == np.eye(4, dtype=bool).tolist()


def test_adding_and_assigning():
    first, second = CNTKDictionary(), CNTKDictionary(inner={"n": 1})
    first.Add("a", DictionaryValue(1))
    first.Add("a", DictionaryValue("again"))
    first.Add(second)
    second["inner"]["n"] = 2
    assert first == {"a": "again", "inner": {"n": 1}}
    assert (first.Size(), first.Contains("a"), first.Contains("b")) == (2, True, False)
    with pytest.raises(ValueError, match="already has the key 'inner'"):
        first.Add(second)
    assert first.AreNotEqual(second) and first.Equal(second) is first and first.AreEqual(second)


def test_what_a_file_cannot_hold_leaves_the_old_one(tmp_path):
    EVERYTHING.Save(path := tmp_path / "settings")
    endless = CNTKDictionary()
    endless["self"] = endless
    for bad, error, message in [
        ({"n": 2**31}, ValueError, r"SizeT\(2147483648\)"),
        ({"n": {1, 2}}, TypeError, "of type set"),
        ({1: 1}, TypeError, "keys must be strings"),
        (endless, ValueError, "nested more than 30"),
    ]:
        with pytest.raises(error, match=message):
            CNTKDictionary(bad).Save(path)
    assert CNTKDictionary.Load(path).AreEqual(EVERYTHING)


def test_the_deepest_that_can_be_saved_can_be_loaded(tmp_path):
    deep = CNTKDictionary(view=VALUES[Type.NDArrayView])
    for _ in range(29):
        deep = CNTKDictionary(inner=deep)
    deep.Save(tmp_path / "deep")
    assert CNTKDictionary.Load(tmp_path / "deep").AreEqual(deep)


def test_saving_follows_a_link_and_spares_a_folder(tmp_path):
    (tmp_path / "latest").symlink_to("real")
    EVERYTHING.Save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "real").is_file()
    with pytest.raises(OSError, match=f"Not a regular file: .*{tmp_path.name}"):
        EVERYTHING.Save(tmp_path)


def test_protobuf_is_imported_only_when_needed():
    code = "import sys, cntk_bridge; print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_a_file_keeps_its_permissions_and_a_new_one_has_the_usual(tmp_path):
    (usual := tmp_path / "usual").touch()
    EVERYTHING.Save(path := tmp_path / "settings")
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    EVERYTHING.Save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_value_of_a_later_type_is_read_as_none(tmp_path):
    CNTKDictionary(later=True, known=2).Save(path := tmp_path / "file")
    is_bool, is_later = b"\x10\x01\x18\x01", b"\x10\x0d\x78\x01"
    assert path.read_bytes().count(is_bool) == 1
    path.write_bytes(path.read_bytes().replace(is_bool, is_later))
    assert CNTKDictionary.Load(path) == {"later": None, "known": 2}


def test_dimensions_take_all_64_bits(tmp_path):
    saved = CNTKDictionary(shape=NDShape([2**63 + 5, -1, -3]))
    saved.Save(tmp_path / "file")
    assert CNTKDictionary.Load(tmp_path / "file") == saved
