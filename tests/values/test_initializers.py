import hashlib
import math

import numpy as np
import pytest

from cntk_bridge import CNTKDictionary, CNTKLib, DataType, NDArrayView, Parameter


def drawn(api, device, initializer, shape=(5,), kind="Float"):
    return np.array(api.Parameter(shape, api.DataType[kind], initializer, device).Value())


@pytest.mark.parametrize("kind", ["Float", "Double"])
def test_uniform(same_as_cntk, kind):
    def scenario(api, device):
        cases = (0.1, 1), (3, 0), (1e-3, 2**32 - 1)
        return [drawn(api, device, api.CNTKLib.UniformInitializer(*case), [7], kind) for case in cases]

    same_as_cntk(scenario, tolerance=0)


def test_a_long_stream(same_as_cntk):
    def scenario(api, device):
        return hashlib.sha256(
            drawn(api, device, api.CNTKLib.UniformInitializer(0.7, 5), [331, 307])
        ).hexdigest()

    same_as_cntk(scenario)


@pytest.mark.parametrize("kind", ["Float", "Double"])
def test_glorot_fans(same_as_cntk, kind):
    def scenario(api, device):
        glorot = api.CNTKLib.GlorotUniformInitializer
        cases = [
            (glorot(), [4, 3]),
            (glorot(), [6]),
            (glorot(2.5), [3, 3, 2, 5]),
            (glorot(1, 2), [3, 3, 2, 5]),
            (glorot(1, -1, 2, 9), [3, 3, 2, 5]),
            (glorot(1, 0, 0), [3, 2]),
            (glorot(1, 1, 1), [3, 2]),
        ]
        return [drawn(api, device, *case, kind).ravel()[:6] for case in cases]

    same_as_cntk(scenario, tolerance=0)


def test_random_uniform_view(same_as_cntk):
    def scenario(api, device):
        kinds = api.DataType.Float, api.DataType.Double
        return [api.NDArrayView.RandomUniform([3, 2], -0.3, 1.7, 4, device, dataType=x) for x in kinds]

    same_as_cntk(scenario, tolerance=0)


def test_what_takes_an_automatic_seed(same_as_cntk):
    def scenario(api, device):
        lib, kind = api.CNTKLib, api.DataType.Float
        shared = lib.UniformInitializer(1)
        found = [lib.GetRandomSeed(), drawn(api, device, shared), drawn(api, device, shared)]
        found += [
            drawn(api, device, x) for x in (lib.UniformInitializer(1, 7), lib.ConstantInitializer(2), shared)
        ]
        late = api.Parameter([2, -1], kind, lib.GlorotUniformInitializer(), device)
        found.append(drawn(api, device, shared))
        lib.SGDLearner(
            lib.Times(late, api.Variable.InputVariable([3], kind)).Parameters(),
            api.TrainingParameterScheduleDouble(1),
        )
        return [
            *found,
            drawn(api, device, shared),
            late.Value(),
            lib.GenerateRandomSeed(),
            lib.GetRandomSeed(),
        ]

    same_as_cntk(scenario, tolerance=0)


def test_a_fixed_seed(same_as_cntk):
    def scenario(api, device):
        lib, found = api.CNTKLib, []
        for choose in (lib.SetFixedRandomSeed, lib.ResetRandomSeed):
            choose(11)
            found += [
                lib.IsRandomSeedFixed(),
                *(drawn(api, device, lib.UniformInitializer(1)) for _ in range(2)),
            ]
        return found

    same_as_cntk(scenario, tolerance=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CNTKLib.UniformInitializer(0), "scale must be positive"),
        (lambda: CNTKLib.GlorotUniformInitializer(math.nan), "scale must be positive"),
        (lambda: CNTKLib.UniformInitializer(1, -1), "seed must be"),
        (lambda: CNTKLib.GlorotUniformInitializer(1, 2, 1), r"exceed shape \[3 x 2\]"),
        (CNTKDictionary, "not an initializer"),
    ],
)
def test_bad_initializers(device, make, message):
    with pytest.raises(ValueError, match=message):
        Parameter([3, 2], DataType.Float, make(), device)


def test_a_backward_range(device):
    with pytest.raises(ValueError, match="from 1 to 0"):
        NDArrayView.RandomUniform([2], 1, 0, 0, device)
