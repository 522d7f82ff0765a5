import hashlib
import itertools
import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKDictionary, CNTKLib, DataType, NDArrayView, Parameter
from cntk_bridge.values.random.mersenne_twister import Twister
from cntk_bridge.values.random.ziggurat import normals
from tests.support.scenarios import throws

RANKED = "Normal", "Xavier", "GlorotUniform", "GlorotNormal", "HeUniform", "HeNormal"


def drawn(api, device, initializer, shape=(5,), kind="Float"):
    return np.array(api.Parameter(shape, api.DataType[kind], initializer, device).Value())


@pytest.mark.parametrize("kind", ["Float", "Double"])
def test_uniform(same_as_cntk, kind):
    def scenario(api, device):
        cases = (0.1, 1), (3, 0), (1e-3, 2**32 - 1)
        return [drawn(api, device, api.CNTKLib.UniformInitializer(*case), [7], kind) for case in cases]

    same_as_cntk(scenario, tolerance=0)


@pytest.mark.parametrize("kind", ["Float", "Double"])
@pytest.mark.parametrize("name", ["Uniform", "Normal", "TruncatedNormal"])
def test_a_long_stream(same_as_cntk, name, kind):
    def scenario(api, device):
        initializer = getattr(api.CNTKLib, f"{name}Initializer")(0.7)
        return hashlib.sha256(drawn(api, device, initializer, [1009, 997], kind)).hexdigest()

    same_as_cntk(scenario)


def test_the_normal_stream_does_not_depend_on_its_chunks():
    small, large = (np.concatenate([*itertools.islice(normals(Twister(1), n), 9000 // n)]) for n in (3, 9000))
    assert np.sum(abs(large) > 3.45) > 2  # the tail, which takes several draws
    assert np.array_equal(small[:8000], large[:8000])


def test_the_dictionaries(same_as_cntk):
    def scenario(api, device):
        lib = api.CNTKLib
        made = [getattr(lib, f"{name}Initializer")(0.5) for name in (*RANKED, "Uniform", "TruncatedNormal")]
        return [
            *made,
            lib.NormalInitializer(2, -1, 2, 7),
            lib.BilinearInitializer(2, 3),
            lib.ConstantInitializer(3),
        ]

    same_as_cntk(scenario)


@pytest.mark.parametrize("kind", ["Float", "Double"])
def test_bilinear(same_as_cntk, kind):
    def scenario(api, device):
        bilinear = api.CNTKLib.BilinearInitializer
        return [
            drawn(api, device, bilinear(n, n), [n, n, c, c], kind)
            for n, c in [(3, 2), (4, 1), (5, 1), (6, 1), (13, 1)]
        ]

    same_as_cntk(scenario, tolerance=0)


def test_an_oblong_bilinear_kernel(device):
    kernel = drawn(cntk_bridge, device, CNTKLib.BilinearInitializer(3, 2), [3, 2, 1, 1])
    assert kernel.ravel().tolist() == [0.25, 0.5, 0.25] * 2


def test_giving_ranks_later(same_as_cntk):
    def scenario(api, device):
        lib, ranked = api.CNTKLib, api.CNTKLib.RandomInitializerWithRank
        given = lib.HeNormalInitializer(), lib.XavierInitializer(2, -1), lib.UniformInitializer(1)
        values = [drawn(api, device, ranked(x, -1, 1), [2, 3, 2]) for x in given]
        return values, given, throws(lambda: ranked(given[1], 1, 1))

    same_as_cntk(scenario, tolerance=0)


def test_a_scalar_has_fans_of_one(device):
    initializer = CNTKLib.HeNormalInitializer(seed=3)
    assert drawn(cntk_bridge, device, initializer, []) == drawn(cntk_bridge, device, initializer, [1])


@pytest.mark.parametrize("kind", ["Float", "Double"])
@pytest.mark.parametrize("name", RANKED)
def test_fans(same_as_cntk, name, kind):
    def scenario(api, device):
        make = getattr(api.CNTKLib, f"{name}Initializer")
        cases = [
            (make(1), [4, 3]),
            (make(1), [6]),
            (make(0.3), [3, 3, 2, 5]),
            (make(1, 2), [3, 3, 2, 5]),
            (make(1, -1, 2, 9), [3, 3, 2, 5]),
            (make(1, 0, 0), [3, 2]),
            (make(1, 1, 1), [3, 2]),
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
        (lambda: CNTKLib.BilinearInitializer(3, 2), r"needs shape \[3 x 2 x n x n\], not \[3 x 2\]"),
        (CNTKDictionary, "not an initializer"),
    ],
)
def test_bad_initializers(device, make, message):
    with pytest.raises(ValueError, match=message):
        Parameter([3, 2], DataType.Float, make(), device)


def test_a_backward_range(device):
    with pytest.raises(ValueError, match="from 1 to 0"):
        NDArrayView.RandomUniform([2], 1, 0, 0, device)
