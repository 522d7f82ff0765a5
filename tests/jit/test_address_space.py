import subprocess
import sys

import pytest

# The limit rises until the step succeeds, so every allocation on the way fails once.
PROGRAM = """
import resource
import numpy as np
from cntk_bridge import *

cpu, x = DeviceDescriptor.CPUDevice, Variable.InputVariable([1000], DataType.Float)
w = Parameter([2000, 1000], DataType.Float, 0.01, cpu)
loss = CNTKLib.Tanh(CNTKLib.Times(w, x))
trainer = CNTKLib.CreateTrainer(loss, loss, [CNTKLib.SGDLearner([w], TrainingParameterScheduleDouble(0.01))])
feed = {x: Value.CreateBatch([1000], np.ones(600_000, "f"), cpu)}
with open("/proc/self/statm") as file:
    used = int(file.read().split()[0]) * resource.getpagesize()
for failures in range(1000):
    resource.setrlimit(resource.RLIMIT_AS, (used + (10 + 10 * failures << 20), resource.RLIM_INFINITY))
    try:
        trainer.TrainMinibatch(feed, False, cpu)
    except MemoryError:
        continue
    print(failures, trainer.TotalNumberOfSamplesSeen())
    break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The program reads /proc.")
def test_a_step_under_a_limit_succeeds_or_raises():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    failures, samples = map(int, done.stdout.split())
    assert failures > 3
    assert samples == 600
