"""Batch normalisation. Training uses the minibatch's statistics and moves the running ones in place."""

from __future__ import annotations

from math import inf, prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import Dim, fixed
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, maximum, reshape, where, zeros_like
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.geometry import channels_first, channels_last
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.types import dtype_name

_ROLES = ("operand", "scale", "bias", "running mean", "running variance", "running count")


def _infer(op: OpContext) -> Signature:
    x = op.inputs[0]
    if len(op.inputs) != len(_ROLES):
        raise op.error(f"the operands must be the {', '.join(_ROLES)}")
    if not op["epsilon"] >= 0 or not op["normalizationTimeConstant"] >= -inf:
        raise op.error("epsilon must not be negative, and the time constant must be a number")
    lengths = x.shape[-1:] if op["spatial"] else x.shape
    features = prod(lengths) if min(lengths, default=1) > 0 else None
    # CNTK's own engine goes by the scale alone: each of its elements has an equal run of the sample.
    given = op.shapes[1]
    own_engine = op["spatial"] and not op["useCuDNNEngine"]
    if own_engine and min((*x.shape, *given), default=1) > 0 and prod(x.shape) % prod(given) == 0:
        features = prod(given)
    for i, size in enumerate([features] * 4 + [1], 1):
        var, shape = op.operands[i], op.shapes[i]
        if var.kind == VariableKind.Placeholder:
            continue
        if op.inputs[i].axes or (i > 2 and not var.stored):
            kinds = "a Constant or a Parameter" if i > 2 else "without dynamic axes"
            raise op.error(f"the {_ROLES[i]} must be {kinds}")
        if size and (shape.IsUnknown or shape.HasInferredDimension):
            known = prod(n for n in shape if n > 0)
            shape = op.settle(i, [size // known if n < 0 else n for n in shape])
        if size and prod(shape) != size:
            raise op.error(f"the {_ROLES[i]} must have {size} elements")
    return op.result(x.shape)


def _of_each_sample(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each image is centred on its own mean while it is in the cache, so memory is read once."""
    space, pixels = range(1, len(x.shape) - 1), prod(fixed(x.shape[1:-1]))
    means = p.reduce("sum", x, space) / pixels
    return means, p.reduce("sum", (x - means) * (x - means), space) / pixels if pixels > 1 else zeros_like(x)


def _average(x: Tensor) -> Tensor:
    return p.reduce("sum", x, [0]) / p.length(x.shape[0], x.dtype)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    means, variances = _of_each_sample(x)
    mean = _average(means)
    return mean, _average((means - mean) * (means - mean) + variances)


def _pooled_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The same from plain sums, which the parts of a minibatch can add up. Their difference needs Double."""
    means, variances = (cast(y, FLOAT64) for y in _of_each_sample(x))
    mean = _average(means)
    return cast(mean, x.dtype), cast(maximum(_average(means * means + variances) - mean * mean, 0), x.dtype)


def _share(time_constant: float, samples: Tensor, seen: Tensor) -> Tensor:
    """How far the running statistics move towards those of the minibatch."""
    if time_constant < 0:
        return samples / (samples + seen)
    if time_constant == 0:
        return const(1, (), samples.dtype)
    return where(seen.eq(0), 1, 1 - apply(Opcode.EXP, samples * (-1 / time_constant)))


def _remember(
    op: OpContext, context: LoweringContext, x: Tensor, found: list[Tensor], running: list[Tensor]
) -> None:
    updates = context.program.updates
    # Layers that share their statistics move them one after the other.
    *old, seen = (updates.get(kept, kept) for kept in running)
    samples = p.length(x.shape[0], FLOAT64)
    share = _share(op["normalizationTimeConstant"], samples, cast(reshape(seen, ()), FLOAT64))
    cells = samples * prod(fixed(x.shape[1:-1]))
    mean, variance = found
    unbiased = variance * cast(cells / maximum(cells - 1, 1), x.dtype)
    for kept, before, now in zip(running, old, (mean, unbiased), strict=False):
        part = cast(share, kept.dtype)
        updates[kept] = (1 - part) * before + part * cast(reshape(now, kept.shape), kept.dtype)
    frozen = op["normalizationTimeConstant"] == op["blendTimeConstant"] == inf
    counted = seen + cast(samples, seen.dtype)
    updates[running[-1]] = where(seen, seen, counted) if frozen else counted


def _lower(
    op: OpContext, context: LoweringContext, x: Tensor, scale: Tensor, bias: Tensor, *running: Tensor
) -> Tensor:
    dtype, shape = dtype_name(op.outputs[0].dtype), x.shape
    features, width = p.row_width(scale), p.row_width(x)
    spatial = features < width or (op["spatial"] and len(shape) > 2 and features == shape[1])
    if spatial and features != shape[1]:
        x = reshape(x, (shape[0], features, width // features))
    x = cast(channels_last(x) if spatial else reshape(x, (shape[0], p.row_width(x))), dtype)
    along_channels = (*(1,) * (len(x.shape) - 1), x.shape[-1])
    scale, bias, mean, variance = (
        cast(reshape(value, along_channels), dtype) for value in (scale, bias, *running[:2])
    )
    in_part = context.accumulating and isinstance(shape[0], Dim)
    if context.training:
        mean, variance = _statistics(x)
        _remember(op, context, x, [*(_pooled_statistics(x) if in_part else (mean, variance))], [*running])
    inverse = 1 / apply(Opcode.SQRT, variance + op["epsilon"])
    slope = scale * inverse
    y = x * slope + (bias - mean * slope)

    def gradient(g: Tensor, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
        axes = range(len(x.shape) - 1)
        cells = p.length(x.shape[0], dtype) * prod(fixed(x.shape[1:-1]))
        of_bias, of_scale = p.reduce("sum", g, axes), p.reduce("sum", g * (mean - x), axes) * -inverse
        tilt = of_scale * inverse * slope / cells
        return [g * slope - (x * tilt + (of_bias * slope / cells - mean * tilt)), of_scale, of_bias]

    if context.training:
        y = p.with_gradient(y, [x, scale, bias], gradient)
    if in_part:
        context.per_micro_batch.add(y)
    return reshape(channels_first(y) if spatial else y, shape)


BATCH_NORMALIZATION = Op("BatchNormalization", 40, _infer, _lower, same_type=False)
