"""Writes pytorch.zip, with both of PyTorch's exporters. It needs the packages torch and onnxscript."""

import tempfile
import zipfile
from pathlib import Path

import onnx
import torch
from torch import nn, randn
from torch.nn import functional


class Model(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x, y=None):
        return self.function(x, *([] if y is None else [y]), *self.layers)


def with_states(x, layer):
    y, state = layer(x)
    return (y, *state) if isinstance(state, tuple) else (y, state)


def packed(x, lengths, layer):
    y, (h, _) = layer(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
    return nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0], h[-1]


def causal(x, layer):
    return layer(x, torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1), is_causal=True)


def skip(x):
    return x + functional.interpolate(functional.max_pool2d(x, 2), x.shape[2:], mode="bilinear")


def encoder(**options):
    return nn.TransformerEncoderLayer(8, 2, 12, **options)


def alone(layer):
    return Model(lambda x, layer: layer(x), layer)


torch.manual_seed(0)
TIME_FIRST, BATCH_FIRST, IMAGE = (
    {0: "time", 1: "batch"},
    {0: "batch", 1: "time"},
    {0: "batch", 2: "h", 3: "w"},
)
STEPS, ROWS, PICTURES = (
    {randn(5, 3, 8): TIME_FIRST},
    {randn(3, 5, 8): BATCH_FIRST},
    {randn(3, 2, 5, 4): IMAGE},
)
PADDING = {torch.arange(5) >= torch.tensor([[5], [3], [2]]): BATCH_FIRST}
# Each model, its inputs with their free axes, and the exports: by script or dynamo, with fixed or free axes.
MODELS = {
    "lstm": (Model(with_states, nn.LSTM(8, 3)), STEPS, "script-free dynamo-fixed"),
    "lstm_stack": (Model(with_states, nn.LSTM(8, 3, 2, True, True, 0, True)), ROWS, "script-free"),
    "lstm_packed": (
        Model(packed, nn.LSTM(8, 3, batch_first=True, bidirectional=True)),
        ROWS | {torch.tensor([5, 4, 2]): {0: "batch"}},
        "script-free",
    ),
    "gru_with_state": (
        Model(lambda x, h, f: f(x, h), nn.GRU(8, 3)),
        STEPS | {randn(1, 3, 3): {1: "batch"}},
        "script-free",
    ),
    "gru_last_step": (
        Model(lambda x, f: f(x)[0][:, -1], nn.GRU(8, 3, batch_first=True)),
        ROWS,
        "dynamo-fixed",
    ),
    "encoder": (alone(encoder(activation="gelu")), STEPS, "script-fixed dynamo-free"),
    "encoder_masked": (
        Model(lambda x, mask, f: f(x, src_key_padding_mask=mask), encoder(batch_first=True)),
        ROWS | PADDING,
        "script-fixed dynamo-fixed dynamo-free",
    ),
    "encoder_causal": (Model(causal, encoder(batch_first=True, norm_first=True)), ROWS, "dynamo-free"),
    "nearest": (alone(nn.Upsample(scale_factor=2)), PICTURES, "script-free"),
    "bilinear": (alone(nn.Upsample((7, 3), mode="bilinear", align_corners=True)), PICTURES, "dynamo-fixed"),
    "bicubic": (alone(nn.Upsample(scale_factor=1.5, mode="bicubic")), PICTURES, "script-free"),
    "skip_connection": (Model(skip), PICTURES, "dynamo-free"),
    "decoder": (
        alone(nn.Sequential(nn.ConvTranspose2d(2, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4))),
        PICTURES,
        "script-free",
    ),
}

with (
    zipfile.ZipFile(Path(__file__).with_name("pytorch.zip"), "w", zipfile.ZIP_DEFLATED) as archive,
    tempfile.NamedTemporaryFile(suffix=".onnx") as file,
):
    for name, (model, inputs, exports) in MODELS.items():
        names = ["x", "y"][: len(inputs)]
        for export in exports.split():
            free = {
                "dynamo-free": {"dynamic_shapes": tuple(inputs.values())},
                "script-free": {"dynamic_axes": dict(zip(names, inputs.values(), strict=True))},
            }
            options = {"dynamo": "dynamo" in export, "external_data": False, **free.get(export, {})}
            torch.onnx.export(
                model.eval(), tuple(inputs), file.name, input_names=names, verbose=False, **options
            )
            saved = onnx.load(file.name)
            graph = saved.graph
            for part in (
                graph,
                *graph.node,
                *graph.input,
                *graph.output,
                *graph.initializer,
                *graph.value_info,
            ):
                part.ClearField("metadata_props")  # which has stack traces
            archive.writestr(f"{name}-{export}.onnx", saved.SerializeToString())
