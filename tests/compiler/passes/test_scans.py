import numpy as np
import pytest

import cntk_bridge as api
from cntk_bridge import CNTKLib, DataType, Value, Variable
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from tests.ops.test_recurrence import lstm
from tests.support.scenarios import parameter


@pytest.mark.parametrize("size", [4, 200])
def test_only_the_cycle_runs_wave_by_wave(device, size, monkeypatch):
    compiled, compile_ = [], device.backend.compile
    monkeypatch.setattr(device.backend, "compile", lambda *x: compiled.append(compile_(*x)) or compiled[-1])
    x = Variable.InputVariable([7], DataType.Float)
    weights = [parameter(api, device, shape) for shape in ([4 * size, 7], [4 * size, size], [4 * size])]
    h = lstm(api, x, *weights)
    trainer = CNTKLib.CreateTrainer(
        h, h, [CNTKLib.SGDLearner(weights, api.TrainingParameterScheduleDouble(0.1))]
    )
    trainer.TrainMinibatch({x: Value.CreateSequence([7], np.ones(21, np.float32), device)}, False, device)

    scans = [step.body for step in compiled[0].schedule.steps if isinstance(step, Call) and step.body]
    assert len(scans) == 2
    for body in scans:
        rows = {x.rows if isinstance(x, Kernel) else x.results[0].shape[0] for x in body.steps}
        assert len(rows) == 1
        assert rows.pop().count.among  # a wave's rows, not the minibatch's
