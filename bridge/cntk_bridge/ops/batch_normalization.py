"""Batch normalisation. Training uses the minibatch's statistics and updates the running ones in place."""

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
    features = prod(lengths) if all(n > 0 for n in lengths) else None
    # Without cuDNN, CNTK takes the number of channels from the scale and splits the sample evenly among them.
    scale_shape = op.shapes[1]
    own_engine = op["spatial"] and not op["useCuDNNEngine"]
    if own_engine and all(n > 0 for n in (*x.shape, *scale_shape)) and prod(x.shape) % prod(scale_shape) == 0:
        features = prod(scale_shape)
    sizes = (features, features, features, features, 1)
    for i, size in enumerate(sizes, 1):
        var, shape = op.operands[i], op.shapes[i]
        if var.kind == VariableKind.Placeholder:
            continue
        is_statistic = _ROLES[i].startswith("running")
        if op.inputs[i].axes or (is_statistic and not var.stored):
            kinds = "a Constant or a Parameter" if is_statistic else "without dynamic axes"
            raise op.error(f"the {_ROLES[i]} must be {kinds}")
        if size and (shape.IsUnknown or shape.HasInferredDimension):
            known = prod(n for n in shape if n > 0)
            shape = op.settle(i, [size // known if n < 0 else n for n in shape])
        if size and prod(shape) != size:
            raise op.error(f"the {_ROLES[i]} must have {size} elements")
    return op.result(x.shape)


def _sample_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel of each sample.

    Each image is centred on its own mean while it is in the cache, so memory is read once.
    """
    spatial_axes = range(1, len(x.shape) - 1)
    pixels = prod(fixed(x.shape[1:-1]))
    means = p.reduce("sum", x, spatial_axes) / pixels
    if pixels == 1:
        return means, zeros_like(x)
    return means, p.reduce("sum", (x - means) * (x - means), spatial_axes) / pixels


def _batch_mean(x: Tensor) -> Tensor:
    return p.reduce("sum", x, [0]) / p.length(x.shape[0], x.dtype)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    means, variances = _sample_statistics(x)
    mean = _batch_mean(means)
    return mean, _batch_mean((means - mean) * (means - mean) + variances)


def _accumulated_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """`_statistics` from sums that add up over micro-batches. E[x²] - E[x]² cancels, so it is in Double."""
    means, variances = (cast(y, FLOAT64) for y in _sample_statistics(x))
    mean = _batch_mean(means)
    return cast(mean, x.dtype), cast(
        maximum(_batch_mean(means * means + variances) - mean * mean, 0), x.dtype
    )


def _averaging_factor(time_constant: float, samples: Tensor, seen: Tensor) -> Tensor:
    """How far the running statistics move towards those of the minibatch."""
    if time_constant < 0:
        return samples / (samples + seen)
    if time_constant == 0:
        return const(1, (), samples.dtype)
    return where(seen.eq(0), 1, 1 - apply(Opcode.EXP, samples * (-1 / time_constant)))


def _update_running_statistics(
    op: OpContext,
    context: LoweringContext,
    x: Tensor,
    statistics: tuple[Tensor, Tensor],
    running: tuple[Tensor, ...],
) -> None:
    updates = context.program.updates
    # Layers that share their running statistics update them one after the other.
    *previous, seen = (updates.get(stored, stored) for stored in running)
    samples = p.length(x.shape[0], FLOAT64)
    factor = _averaging_factor(op["normalizationTimeConstant"], samples, cast(reshape(seen, ()), FLOAT64))
    per_channel = samples * prod(fixed(x.shape[1:-1]))
    mean, variance = statistics
    unbiased = variance * cast(per_channel / maximum(per_channel - 1, 1), x.dtype)
    for stored, old, new in zip(running, previous, (mean, unbiased), strict=False):
        weight = cast(factor, stored.dtype)
        updates[stored] = (1 - weight) * old + weight * cast(reshape(new, stored.shape), stored.dtype)
    frozen = op["normalizationTimeConstant"] == op["blendTimeConstant"] == inf
    counted = seen + cast(samples, seen.dtype)
    updates[running[-1]] = where(seen, seen, counted) if frozen else counted


def _lower(
    op: OpContext, context: LoweringContext, x: Tensor, scale: Tensor, bias: Tensor, *running: Tensor
) -> Tensor:
    dtype = dtype_name(op.outputs[0].dtype)
    shape = x.shape
    features, width = p.row_width(scale), p.row_width(x)
    spatial = (op["spatial"] and len(shape) > 2 and features == shape[1]) or features < width
    if spatial and features != shape[1]:
        x = reshape(x, (shape[0], features, width // features))
    x = cast(channels_last(x) if spatial else reshape(x, (shape[0], p.row_width(x))), dtype)
    along_channels = (*(1,) * (len(x.shape) - 1), x.shape[-1])
    scale, bias, mean, variance = (
        cast(reshape(value, along_channels), dtype) for value in (scale, bias, *running[:2])
    )
    in_micro_batch = context.accumulating and isinstance(shape[0], Dim)
    if context.training:
        mean, variance = _statistics(x)
        statistics = _accumulated_statistics(x) if in_micro_batch else (mean, variance)
        _update_running_statistics(op, context, x, statistics, running)
    inverse_std = 1 / apply(Opcode.SQRT, variance + op["epsilon"])
    slope = scale * inverse_std
    y = x * slope + (bias - mean * slope)

    def gradient(g: Tensor, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
        axes = range(len(x.shape) - 1)
        per_channel = p.length(x.shape[0], dtype) * prod(fixed(x.shape[1:-1]))
        bias_gradient = p.reduce("sum", g, axes)
        scale_gradient = p.reduce("sum", g * (mean - x), axes) * -inverse_std
        # What reaches x through the mean and the variance is linear in x, with coefficients for each channel.
        coefficient = scale_gradient * inverse_std * slope / per_channel
        intercept = bias_gradient * slope / per_channel - mean * coefficient
        return [g * slope - (x * coefficient + intercept), scale_gradient, bias_gradient]

    if context.training:
        y = p.with_gradient(y, [x, scale, bias], gradient)
    if in_micro_batch:
        context.per_micro_batch.add(y)
    return reshape(channels_first(y) if spatial else y, shape)


BATCH_NORMALIZATION = Op("BatchNormalization", 40, _infer, _lower, same_type=False)
