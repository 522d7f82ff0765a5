"""Files that CNTK 2.7 and PyTorch have written, by the scripts in exported/, and a published model."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from cntk_bridge import CNTKLib, Function, Trainer, TrainingParameterScheduleDouble, Value
from cntk_bridge.onnx.importer.graph import converted
from tests.support.onnx_models import CPU, assert_close, evaluated, export, load, random, run, session
from tests.support.scenarios import evaluate_all
from tools import onnx_cases

CNTK, PYTORCH = (zipfile.Path(Path(__file__).parent / "exported" / f"{x}.zip") for x in ("cntk", "pytorch"))


def models(archive):
    return [x.stem for x in archive.iterdir() if x.suffix == ".onnx"]


def unzipped(archive, name, folder):
    (path := folder / "model.onnx").write_bytes((archive / f"{name}.onnx").read_bytes())
    return path


@pytest.mark.parametrize("name", models(CNTK))
def test_cntks_exports_give_its_numbers_for_a_batch_of_unequal_sequences(tmp_path, name):
    model = load(unzipped(CNTK, name, tmp_path))
    recorded = np.load(io.BytesIO((CNTK / f"{name}.npz").read_bytes()))
    feeds = {}
    for x in model.Arguments:
        data = recorded[x.Name]
        first = len(data) * 5 // 8 if len(x.DynamicAxes) == 2 else len(data) // 2
        feeds[x] = Value.CreateBatchOfSequences(x.Shape, [data[:first], data[first:]], CPU)
    # Ahead of its result, the export of a Scan has the last states.
    assert_close([np.concatenate(evaluate_all(model, feeds, CPU)[-1])], [recorded["output"]])


def feeds_for(model, sizes):
    feeds = {}
    for i, x in enumerate(model.graph.input):
        kind = x.type.tensor_type
        data = random(*(n.dim_value or sizes[n.dim_param] for n in kind.shape.dim), seed=i)
        if kind.elem_type == onnx.TensorProto.BOOL:  # padding, which never has the first step
            data = (data > 0) & (np.arange(data.shape[1]) > 0)
        feeds[x.name] = (data * 2 + 3).astype(np.int64) if kind.elem_type == onnx.TensorProto.INT64 else data
    return feeds


@pytest.mark.parametrize("name", models(PYTORCH))
def test_pytorchs_exports_keep_their_batch_axis(tmp_path, name):
    model = onnx.load(path := unzipped(PYTORCH, name, tmp_path))
    graph = converted(model, CPU)
    assert all(x.batch for _, x in (*graph.inputs, *graph.outputs))
    assert bool(graph.inputs[0][1].steps) == (name.startswith(("lstm", "gru")) and "packed" not in name)
    feeds = feeds_for(model, {"batch": 4, "time": 7, "h": 6, "w": 9})
    expected = run(path, feeds.values())
    by_sample = [onnx_cases.by_sample(y, x) for y, (_, x) in zip(expected, graph.outputs, strict=True)]
    assert_close(onnx_cases.evaluated(graph, feeds, CPU), by_sample)


@pytest.mark.parametrize("name", ["encoder_masked-dynamo-free", "lstm_stack-script-free"])
def test_they_train_and_save_in_both_formats(tmp_path, name):
    model = load(unzipped(PYTORCH, name, tmp_path))
    before = {x: np.array(x.Value()) for x in model.Parameters()}

    def feeds(function):
        x, *masks = sorted(function.Arguments, key=lambda x: x.Name)
        if len(x.DynamicAxes) == 2:
            return {x: Value.CreateBatchOfSequences([8], [random(40), random(16)], CPU)}
        return {
            x: Value.CreateBatch([8, 3], random(48), CPU),
            masks[0]: Value.CreateBatch([3], [0, 0, 1] * 2, CPU),
        }

    loss = CNTKLib.Sin(model.Outputs[0])
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(0.1))
    Trainer.CreateTrainer(model, loss, None, [learner]).TrainMinibatch(feeds(model), False, CPU)
    assert [x.Name for x, old in before.items() if np.array_equal(x.Value(), old)] == []
    expected = [*map(np.concatenate, evaluate_all(model, feeds(model), CPU))]
    for again in (Function.Load(model.Save(), CPU), load(export(model, tmp_path / "again.onnx"))):
        assert_close(map(np.concatenate, evaluate_all(again, feeds(again), CPU)), expected)


def test_minilm_as_published_compiles_once_for_all_lengths(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    model, runner, generator = load(path), session(path), np.random.RandomState(0)
    compiled, compile_ = [], CPU.backend.compile
    monkeypatch.setattr(CPU.backend, "compile", lambda *given: compiled.append(1) or compile_(*given))
    for count, length in [(2, 9), (1, 40), (3, 2), (2, 131)]:
        ids = generator.randint(30522, size=(count, length), dtype=np.int64)
        mask = np.arange(length) <= generator.randint(length, size=(count, 1))
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}
        found = evaluated(model, {x: feeds[x.Name] for x in model.Arguments})
        np.testing.assert_allclose(found[0], runner.run(None, feeds)[0].ravel(), rtol=0, atol=1e-4)
    assert len(compiled) == 1
    with pytest.raises(ValueError, match="513"):
        evaluated(model, {x: np.zeros((1, 513)) for x in model.Arguments})
