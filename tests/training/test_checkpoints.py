import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKDictionary, CNTKLib, DeviceDescriptor, Function, SizeT
from tests.support.graphs import outputs_of
from tests.support.networks import Training, convolutional, mlp

CPU = DeviceDescriptor.CPUDevice
ROOT = Path(__file__).parents[2]


def training(build=mlp, device=CPU, **settings):
    return Training(cntk_bridge, device, build(cntk_bridge, device, **settings))


def python(code, *arguments):
    prelude = "import sys; from tests.training.test_checkpoints import *\n"
    return subprocess.run(
        [sys.executable, "-c", prelude + code, *arguments], cwd=ROOT, check=False
    ).returncode


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def test_a_new_process_goes_on_exactly(tmp_path):
    whole = training(convolutional)
    whole.run(3)
    whole.trainer.SaveCheckpoint(tmp_path / "half", {"epoch": SizeT(3)})
    whole.run(4)
    # The other process has other seeds, and has compiled a step with them.
    code = """
CNTKLib.ResetRandomSeed(1000)
rest = training(convolutional)
rest.run(1)
assert rest.trainer.RestoreFromCheckpoint(sys.argv[1] + "/half") == {"epoch": 3}
rest.run(4)
np.savez(sys.argv[1] + "/end.npz", *rest.values())
"""
    assert python(code, tmp_path) == 0
    with np.load(tmp_path / "end.npz") as arrays:
        assert_same(arrays.values(), whole.values())


def test_going_back_repeats_the_same_steps(tmp_path, device):
    run = training(convolutional, device)
    run.trainer.SaveCheckpoint(tmp_path / "start")
    first = run.run(3)
    assert run.trainer.RestoreFromCheckpoint(tmp_path / "start") == {}
    np.testing.assert_allclose(run.run(3), first, rtol=1e-5)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["start", "start.ckp"]


# Dropout's numbers are not CNTK's.
NETWORKS = {"mlp": mlp, "convolutional": lambda api, device: convolutional(api, device, dropout=0)}


@pytest.mark.parametrize("name", NETWORKS)
def test_we_go_on_from_cntks(from_cntk, name, tmp_path, device):
    path = tmp_path / "model"

    def scenario(api, device):
        run = Training(api, device, NETWORKS[name](api, device))
        run.run(3)
        run.trainer.SaveCheckpoint(str(path), {"note": "theirs"})
        return path.read_bytes(), path.with_suffix(".ckp").read_bytes(), run.run(3), run.values()

    model, state, losses, values = from_cntk(scenario)
    path.write_bytes(model)
    path.with_suffix(".ckp").write_bytes(state)
    run = training(NETWORKS[name], device)
    assert run.trainer.RestoreFromCheckpoint(path) == {"note": "theirs"}
    np.testing.assert_allclose(run.run(3), losses, rtol=1e-4)
    for ours, theirs in zip(run.values(), values, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_cntk_goes_on_from_ours(same_as_cntk, name, tmp_path):
    def scenario(api, device):
        CNTKLib.ResetRandomSeed(50)
        ours = training(NETWORKS[name])
        ours.run(3)
        ours.trainer.SaveCheckpoint(tmp_path / "model", {"note": "ours"})
        run = Training(api, device, NETWORKS[name](api, device))
        external = run.trainer.RestoreFromCheckpoint(str(tmp_path / "model"))
        return dict(external), run.run(3), run.values()

    same_as_cntk(scenario)


@pytest.mark.parametrize("shape", ["no model", "the loss is the model", "no dynamic axes"])
def test_cntk_restores_each_form_of_trainer(same_as_cntk, shape, tmp_path):
    def trainer_for(api, device, start):
        lib = api.CNTKLib
        w = api.Parameter([2], api.DataType.Float, start, device)
        loss = lib.ElementTimes(w, api.Variable.InputVariable([2], api.DataType.Float))
        metric = lib.Negate(loss)
        if shape == "no dynamic axes":
            loss, metric = (lib.ReduceSum(x, api.Axis.AllAxes()) for x in (loss, metric))
        graphs = (loss, loss, loss) if shape == "the loss is the model" else (None, loss, metric)
        return w, lib.CreateTrainer(*graphs, [lib.SGDLearner([w], api.TrainingParameterScheduleDouble(1.0))])

    def scenario(api, device):
        trainer_for(cntk_bridge, CPU, 3.0)[1].SaveCheckpoint(tmp_path / "model")
        w, trainer = trainer_for(api, device, 0.0)
        trainer.RestoreFromCheckpoint(str(tmp_path / "model"))
        return w.Value()

    assert np.ravel(same_as_cntk(scenario)).tolist() == [3, 3]


def test_a_failed_restore_changes_nothing(tmp_path):
    source, path = training(), tmp_path / "model"
    source.run(2)
    source.trainer.SaveCheckpoint(tmp_path / "other")
    source.trainer.SaveCheckpoint(path)
    state = CNTKDictionary.Load(f"{path}.ckp")
    first, second = state["Learners"]
    run = training()
    run.run(1)
    run.trainer.SaveCheckpoint(tmp_path / "own")
    for damage, message in [
        (CNTKDictionary.Load(tmp_path / "other.ckp"), "were not saved together"),
        (state | {"Learners": [first]}, r"model.ckp.*1 learner\(s\), and this Trainer 2"),
        (state | {"Learners": [first, second | {"smoothed_gradients": []}]}, "model.ckp.*for 0 parameters"),
        (state | {"ExternalState": 1}, "model.ckp.*'ExternalState' is of type int"),
    ]:
        CNTKDictionary(damage).Save(f"{path}.ckp")
        with pytest.raises(ValueError, match=message):
            run.trainer.RestoreFromCheckpoint(path)
    Path(f"{path}.ckp").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.ckp"):
        run.trainer.RestoreFromCheckpoint(path)
    with pytest.raises(ValueError, match=r"other.*where this graph has"):
        training(hidden=6).trainer.RestoreFromCheckpoint(tmp_path / "other")
    undisturbed = run.run(2)
    run.trainer.RestoreFromCheckpoint(tmp_path / "own")
    assert run.run(2) == undisturbed


def interrupt(patch, step, action):
    """Run `action` before the `step`th call that touches the disk."""
    calls = itertools.count()

    def before(function):
        def call(*arguments, **named):
            if next(calls) == step:
                action()
            return function(*arguments, **named)

        return call

    for name in ("mkdir", "fsync", "replace", "unlink", "rmdir"):
        patch(os, name, before(getattr(os, name)))


def save_number(run, path, number):
    """A checkpoint whose two files both tell the number."""
    run.model.Parameters()[0].Value().SetValue(number)
    run.trainer.SaveCheckpoint(path, {"number": number})


def restore_number(run, path):
    number = run.trainer.RestoreFromCheckpoint(path)["number"]
    assert set(np.ravel(run.model.Parameters()[0].Value())) == {number}
    return number


def test_a_full_disk_at_each_step(tmp_path, monkeypatch):
    def full():
        reached.append(step)
        raise OSError(errno.ENOSPC, "No space left on device")

    run, path, reached, failures = training(), tmp_path / "model", [], 0
    for step in itertools.count():
        save_number(run, path, 1)
        expected = 2
        with monkeypatch.context() as patch:
            interrupt(patch.setattr, step, full)
            try:
                save_number(run, path, 2)
            except OSError as error:
                assert str(path) in error.filename
                expected, failures = 1, failures + 1
        assert restore_number(run, path) == expected
        assert CNTKDictionary.Load(f"{path}.ckp")["ExternalState"]["number"] == expected
        if step not in reached:
            break
    assert failures >= 5  # two files and three moves


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_file_too_large_for_the_disk(tmp_path):
    save_number(run := training(), tmp_path / "model", 1)
    code = """
import resource
run = training(hidden=500)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
with pytest.raises(OSError, match="too large.*model"):
    save_number(run, sys.argv[1], 2)
"""
    assert python(code, tmp_path / "model") == 0
    assert restore_number(run, tmp_path / "model") == 1
    assert sorted(x.name for x in tmp_path.iterdir()) == ["model", "model.ckp"]


def kill_at_each_step(folder):
    """For each pair of steps, two saves in a row are killed there. Runs in a process of its own."""

    def killed(path, number, step):
        if (child := os.fork()) == 0:
            interrupt(setattr, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            save_number(run, path, number)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0

    run, found = training(), []
    for first in itertools.count():
        save_number(run, f"{folder}/{first}/model", 1)
        if not killed(f"{folder}/{first}/model", 2, first):
            break
        found.append(restore_number(run, f"{folder}/{first}/model"))
        for second in itertools.count():
            path = shutil.copytree(f"{folder}/{first}", f"{folder}/{first}-{second}") + "/model"
            if not killed(path, 3, second):
                assert restore_number(run, path) == 3
                break
            assert restore_number(run, path) in (found[-1], 3)
    assert found == sorted(found) and found.count(1) >= 5 and 2 in found


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kills_at_each_step(tmp_path):
    assert python("kill_at_each_step(sys.argv[1])", tmp_path) == 0


def test_files_of_the_first_release_open_whole(device):
    """These files are never made again: every later version must read them."""
    folder = ROOT / "tests" / "serialization" / "saved" / "first"
    run = training(convolutional, device)
    external = run.trainer.RestoreFromCheckpoint(folder / "checkpoint")
    assert (external["note"], run.trainer.TotalNumberOfSamplesSeen()) == ("after three minibatches", 12)
    model = Function.Load(folder / "network.model", device)
    assert [x.Name for x in model.Parameters()] == [x.Name for x in run.model.Parameters()]
    for function in (model, run.model):
        np.testing.assert_allclose(
            outputs_of(cntk_bridge, function, device)[0], external["outputs"], atol=1e-5
        )
    np.testing.assert_allclose(run.run(3), external["next losses"], rtol=1e-4)


def test_the_state_of_cntks_distributed_learners_restores(tmp_path):
    run, path = training(), tmp_path / "model"
    run.run(2)
    run.trainer.SaveCheckpoint(path)
    state = CNTKDictionary.Load(f"{path}.ckp")
    state["Learners"] = [
        {"localLearners": x, "totalNumberOfSamplesSeen": SizeT(8)} for x in state["Learners"]
    ]
    state.Save(f"{path}.ckp")
    resumed = training()
    resumed.trainer.RestoreFromCheckpoint(path)
    assert resumed.run(2) == run.run(2)
