"""The serving sample, run as a user runs it, on a port of the loopback interface."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    ModelFormat,
    NDShape,
    Value,
    Variable,
)
from tools.bench.contenders import WorkerError
from tools.bench.serving import PIXELS, SAMPLE, running
from tools.workspace.sdk import Sdk

GREY = np.full((40, 50, 3), 128, np.uint8)
SIZE = "width=50&height=40"


def python(script, *arguments, cwd):
    command = [sys.executable, SAMPLE / script, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (Sdk.prepare(Path(sys.executable)).dotnet.parent / "shared" / "Microsoft.AspNetCore.App").is_dir():
        pytest.skip("This .NET SDK has no ASP.NET Core runtime. If it is the checkout's, delete .dotnet.")
    folder = tmp_path_factory.mktemp("serving")
    trained = python("train.py", cwd=folder)
    assert trained.returncode == 0, trained.stderr
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running(folder / "stripes.model", "--MaxSide", "700") as server:
        yield server


def test_the_client_gets_the_right_class_for_each_image(folder, server):
    names = ["horizontal.png", "vertical.png", "diagonal.png"]
    client = python("classify.py", *names, "--url", f"http://127.0.0.1:{server.port}", cwd=folder)
    best = [json.loads(line.partition(" ")[2])[0] for line in client.stdout.splitlines()]
    assert [each["class"] for each in best] == [0, 1, 2], client.stderr
    assert min(each["score"] for each in best) > 0.8


def test_concurrent_requests_of_mixed_sizes_each_get_their_own_scores(folder, server):
    random, device = np.random.default_rng(0), DeviceDescriptor.CPUDevice
    sizes = [(32, 700), *random.integers(32, 200, (5, 2)).tolist()]
    images = [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes * 8]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(server.classify, images))
    model = Function.Load(str(folder / "stripes.model"), device)
    for image, (status, answer) in zip(images, answers, strict=True):
        planes, outputs = np.float32(image.transpose(2, 0, 1) / 255), {model.Output: None}
        model.Evaluate(
            {model.Arguments[0]: Value.CreateBatch(planes.shape[::-1], planes, device)}, outputs, device
        )
        scores = np.ravel(outputs[model.Output])
        assert status == 200
        assert [each["class"] for each in answer] == np.argsort(-scores).tolist()
        assert [each["score"] for each in answer] == pytest.approx(np.sort(scores)[::-1], rel=1e-4)


@pytest.mark.parametrize(
    ("query", "body", "headers", "status", "detail"),
    [
        ("width=50", b"", PIXELS, 400, "from 32 to 700"),
        ("width=5e1&height=40", b"", PIXELS, 400, "from 32 to 700"),
        ("width=31&height=40", b"", PIXELS, 400, "from 32 to 700"),
        ("width=701&height=40", b"", PIXELS, 400, "from 32 to 700"),
        ("width=-50&height=-40", bytes(6000), PIXELS, 400, "from 32 to 700"),
        (f"width={2**32 + 50}&height=40", bytes(6000), PIXELS, 400, "from 32 to 700"),
        (SIZE, bytes(6000), {"Content-Type": "image/png"}, 415, "raw RGB"),
        (SIZE, bytes(5999), PIXELS, 400, "must be 6000 bytes"),
        (SIZE, b"", PIXELS | {"Content-Length": str(2**40)}, 400, "must be 6000 bytes"),
        # A list is sent in chunks, with no length.
        (SIZE, [bytes(5999)], PIXELS, 400, "must be 6000 bytes"),
        (SIZE, [bytes(6000), b"!"], PIXELS, 400, "must be 6000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_and_the_server_goes_on(server, query, body, headers, status, detail):
    with server.connect() as connection:
        connection.request("POST", f"/classify?{query}", body, headers)
        response = connection.getresponse()
        assert response.status == status
        assert detail in json.load(response)["detail"]
    assert server.classify(GREY)[0] == 200


def test_the_largest_image_may_come_in_chunks(server):
    image = np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype=np.uint8)
    with server.connect() as connection:
        connection.request("POST", "/classify?width=700&height=700", [row.tobytes() for row in image], PIXELS)
        assert json.load(connection.getresponse()) == server.classify(image)[1]


def test_a_full_server_refuses_until_a_stalled_upload_times_out(folder):
    limits = "--MaxSide", "64", "--MaxRequests", "1", "--TimeoutSeconds", "3"
    with running(folder / "stripes.model", *limits) as server, server.connect() as stalled:
        stalled.putrequest("POST", f"/classify?{SIZE}")
        for header in (PIXELS | {"Content-Length": "6000", "Expect": "100-continue"}).items():
            stalled.putheader(*header)
        stalled.endheaders()
        assert stalled.sock.recv(99).startswith(b"HTTP/1.1 100")  # so it holds the only place
        assert server.classify(GREY)[0] == 503
        with server.connect() as probe:
            probe.request("GET", "/health")
            assert probe.getresponse().status == 200
        assert stalled.getresponse().status == 504
        # The place is given up just after the answer is sent.
        assert any(server.classify(GREY)[0] == 200 or time.sleep(0.1) for _ in range(50))


def test_an_onnx_model_is_served(folder):
    image = Variable.InputVariable([NDShape.FreeDimension, NDShape.FreeDimension, 3], DataType.Float)
    CNTKLib.ReduceMean(image, [Axis(0), Axis(1)], False).Save(str(folder / "means.onnx"), ModelFormat.ONNX)
    with running(folder / "means.onnx", "--MaxSide", "64") as server:
        _, answer = server.classify(np.full((40, 50, 3), (51, 255, 102), np.uint8))
    assert {each["class"]: each["score"] for each in answer} == pytest.approx(
        {0: 0.2, 1: 1, 2: 0.4}, rel=1e-4
    )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (None, [], "absent.model"),
        (None, ["--Evaluations", "0"], "Evaluations must be between 1 and"),
        (None, ["--MaxSide", "large"], "MaxSide"),
        ([784], [], "one Float input of width x height x 3"),
        ([32, 32, 3], [], "images of 1024 x 1024"),
    ],
)
def test_a_mistake_stops_the_server_at_its_start(folder, shape, options, message):
    path = folder / ("wrong.model" if shape else "absent.model")
    if shape:
        CNTKLib.Tanh(Variable.InputVariable(shape, DataType.Float)).Save(str(path))
    with (
        pytest.raises(WorkerError, match=f"status 1\nThe server cannot start.*{message}"),
        running(path, *options),
    ):
        pass
