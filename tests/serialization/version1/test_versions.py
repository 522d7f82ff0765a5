"""Files of every revision of the version 1 format, which the real CNTK was given too."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import DeviceDescriptor
from tests.support.graphs import described
from tests.support.legacy_files import (
    acoustic_model,
    behaviour,
    detector,
    image_classifier,
    sequence_classifier,
    translator,
)
from tools.record.answers import DOUBLE_TOLERANCE

CPU = DeviceDescriptor.CPUDevice
# Each network in the revisions that changed one of its nodes, and in the last.
CASES = [
    *((image_classifier, x) for x in (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 18, 19, 20, 21, 23, 31)),
    *((acoustic_model, x) for x in (1, 2, 3, 4, 8, 10, 22, 24, 27)),
    *((sequence_classifier, x) for x in (8, 11)),
    *((detector, x) for x in (14, 26)),
    (translator, 18),
]


def loaded(api, device, network, tmp_path):
    (path := tmp_path / "model.dnn").write_bytes(network.file())
    return api.Function.Load(str(path), device)


def contents(model):
    values = [np.array(x.GetValue()).ravel() for x in model.Inputs if not x.IsInput]
    axes = [[axis.Name for axis in x.DynamicAxes] for x in (*model.Arguments, *model.Outputs)]
    return described(model), axes, np.concatenate(values)


@pytest.mark.parametrize("device", [CPU], ids=["CPU"])
@pytest.mark.parametrize(("build", "version"), CASES)
def test_every_revision(same_as_cntk, build, version, tmp_path):
    def scenario(api, device):
        model = loaded(api, device, build(version), tmp_path)
        return contents(model), behaviour(api, model, device)

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("build", "version"), [(image_classifier, 2), (acoustic_model, 2), (acoustic_model, 31)]
)
def test_double_precision(same_as_cntk, build, version, tmp_path):
    def scenario(api, device):
        model = loaded(api, device, build(version, np.float64), tmp_path)
        return [x.DataType for x in model.Parameters()], behaviour(api, model, device)

    same_as_cntk(scenario, DOUBLE_TOLERANCE)  # for the losses too


@pytest.mark.parametrize("build", [image_classifier, acoustic_model, sequence_classifier, translator])
def test_cntk_loads_what_we_save_of_them(same_as_cntk, build, tmp_path):
    def scenario(api, device):
        model = api.Function.Load(loaded(cntk_bridge, CPU, build(12), tmp_path).Save(), device)
        return contents(model), behaviour(api, model, device)

    same_as_cntk(scenario)


@pytest.mark.parametrize("build", [image_classifier, acoustic_model, sequence_classifier, translator])
def test_we_load_what_cntk_saves_of_them(from_cntk, build, tmp_path, device):
    def scenario(api, device):
        model = loaded(api, device, build(12), tmp_path)
        return model.Save(), behaviour(api, model, device)[1]

    data, losses = from_cntk(scenario)
    model = cntk_bridge.Function.Load(data, device)
    assert described(model) == described(loaded(cntk_bridge, device, build(12), tmp_path))
    np.testing.assert_allclose(behaviour(cntk_bridge, model, device)[1], losses, rtol=1e-4)
