"""PastValue(x) and FutureValue(x) share one initial state, and files restore whether they share it or not."""

from pathlib import Path

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, Constant, DataType, Function, ParameterCloningMethod, Value, Variable
from tests.support.scenarios import evaluate_all, numbers, parameter


def recurrent(api, device, state=lambda: (), kind=DataType.Float):
    """Two delays in one loop, as an LSTM has, and two that look ahead."""
    lib, x = api.CNTKLib, api.Variable.InputVariable([2], kind, "x")
    w, u = (api.Parameter([2, 2], kind, lib.GlorotUniformInitializer(), device, name) for name in "wu")
    h, c = (lib.PlaceholderVariable([2], kind, "", x.DynamicAxes) for _ in "hc")
    before = lib.Times(u, lib.PastValue(h, *state()))
    cell = lib.Plus(lib.Tanh(lib.Plus(lib.Times(w, x), before)), lib.PastValue(c, *state()))
    output = lib.Tanh(cell)
    output.ReplacePlaceholders({h: output.Output, c: cell.Output})
    return lib.Plus(lib.FutureValue(output, *state()), lib.FutureValue(cell, *state()))


def training(api, device, model):
    """A trainer, and a function that gives the losses of further steps."""
    lib, schedule, (x,) = api.CNTKLib, api.TrainingParameterScheduleDouble, model.Arguments
    learner = lib.MomentumSGDLearner(model.Parameters(), schedule(0.05, 1), schedule(0.9))
    trainer = lib.CreateTrainer(model, lib.ElementTimes(model, model), [learner])
    data = numbers(8).astype(np.float64 if x.DataType == DataType.Double else np.float32)

    def step():
        trainer.TrainMinibatch({x: api.Value.CreateSequence([2], data, device)}, False, device)
        return trainer.PreviousMinibatchLossAverage()

    return trainer, lambda steps: [step() for _ in range(steps)]


def own_states(api, kind=DataType.Float, value=0.0):
    return lambda: [api.Constant.Scalar(kind, value)]


def first_step(function, device):
    (x,) = function.Arguments
    return evaluate_all(function, {x: Value.CreateSequence([2], [1, 2], device)}, device)[0][0].tolist()


def past():
    return CNTKLib.PastValue(Variable.InputVariable([2], DataType.Float))


def test_each_direction_has_one_default_state(same_as_cntk):
    def scenario(api, device):
        first, second = recurrent(api, device), recurrent(api, device, kind=DataType.Double)
        both = api.Function.Combine([first.Output, second.Output])
        graphs = first, both, first.Clone(ParameterCloningMethod.Clone, {})
        return [[(x.Kind, x.Shape, x.DataType) for x in graph.Inputs] for graph in graphs]

    for inputs in same_as_cntk(scenario):
        assert [kind for kind, *_ in inputs].count("Constant") == 2


@pytest.mark.parametrize("kind", [DataType.Float, DataType.Double], ids=["float", "double"])
@pytest.mark.parametrize("shared", [True, False], ids=["from C#", "from Python"])
def test_cntks_checkpoints_restore(from_cntk, tmp_path, device, shared, kind):
    paths = [tmp_path / "model", tmp_path / "model.ckp"]

    def scenario(api, device):
        state = (lambda: ()) if shared else own_states(api, kind)
        trainer, run = training(api, device, recurrent(api, device, state, kind))
        run(2)
        trainer.SaveCheckpoint(str(paths[0]))
        return [x.read_bytes() for x in paths], run(2)

    files, losses = from_cntk(scenario)
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    for state in (lambda: (), own_states(cntk_bridge)):
        trainer, run = training(cntk_bridge, device, recurrent(cntk_bridge, device, state, kind))
        trainer.RestoreFromCheckpoint(paths[0])
        np.testing.assert_allclose(run(2), losses, rtol=1e-4)


def test_cntk_restores_our_checkpoint(same_as_cntk, tmp_path):
    def scenario(api, device):
        CNTKLib.ResetRandomSeed(7)
        cpu = cntk_bridge.DeviceDescriptor.CPUDevice
        ours, run = training(cntk_bridge, cpu, recurrent(cntk_bridge, cpu))
        run(2)
        ours.SaveCheckpoint(tmp_path / "model")
        trainer, resumed = training(api, device, recurrent(api, device))
        trainer.RestoreFromCheckpoint(str(tmp_path / "model"))
        return run(2), resumed(2)

    np.testing.assert_allclose(*same_as_cntk(scenario), rtol=1e-4)


def test_files_of_the_first_release_restore(device):
    """These files have a state for each delay, and are never made again."""
    folder = Path(__file__).with_name("saved") / "first"
    assert len(Function.Load(folder / "recurrent.model", device).Constants()) == 4
    model = recurrent(cntk_bridge, device)
    trainer, run = training(cntk_bridge, device, model)
    losses = trainer.RestoreFromCheckpoint(folder / "recurrent")["next losses"]
    np.testing.assert_allclose(run(2), losses, rtol=1e-4)
    model.Restore(folder / "recurrent.model")
    np.testing.assert_allclose(run(1), losses[:1], rtol=1e-4)


def test_other_states_are_not_written_into_the_shared_one(tmp_path, device):
    recurrent(cntk_bridge, device, own_states(cntk_bridge, value=0.1)).Save(tmp_path / "model")
    model, bystander = recurrent(cntk_bridge, device), past()
    before = model.Save()
    with pytest.raises(ValueError, match=r"initial state of 0\.1 .* delays share one of 0"):
        model.Restore(tmp_path / "model")
    assert model.Save() == before and first_step(bystander, device) == [0, 0]
    model = recurrent(cntk_bridge, device, own_states(cntk_bridge, DataType.Double))
    model.Restore(tmp_path / "model")
    np.testing.assert_allclose([np.array(x.Value()) for x in model.Constants()], [0.1] * 4)


def test_a_changed_default_state_does_not_reach_later_graphs(device):
    changed = past()
    (state,) = changed.Constants()
    try:
        state.Value().SetValue(3.0)
        assert (first_step(changed, device), first_step(past(), device)) == ([3, 3], [0, 0])
    finally:
        state.Value().SetValue(0.0)


def test_states_with_a_shape_are_restored_and_checked(tmp_path, device):
    def model(state):
        return CNTKLib.PastValue(Variable.InputVariable([2], DataType.Float), state)

    saved = model(parameter(cntk_bridge, device, [2]))
    saved.Save(tmp_path / "model")
    other = model(cntk_bridge.Parameter([2], DataType.Float, 0.0, device))
    other.Restore(tmp_path / "model")
    assert first_step(other, device) == first_step(saved, device)
    with pytest.raises(ValueError, match="where this graph has a Float Constant"):
        model(Constant.Scalar(DataType.Float, 0.0)).Restore(tmp_path / "model")


def test_a_read_only_state_is_refused_before_anything_changes(tmp_path, device):
    def model(state):
        x = Variable.InputVariable([2], DataType.Float)
        return CNTKLib.PastValue(
            CNTKLib.ElementTimes(cntk_bridge.Parameter([2], DataType.Float, 1.0, device), x), state
        )

    saved = model(Constant.Scalar(DataType.Float, 0.5))
    saved.Parameters()[0].Value().SetValue(2.0)
    saved.Save(tmp_path / "model")
    other = model(Constant(Constant.Scalar(DataType.Float, 0.0).Value().Alias(True)))
    with pytest.raises(ValueError, match="read-only"):
        other.Restore(tmp_path / "model")
    assert np.ravel(other.Parameters()[0].Value()).tolist() == [1, 1]
