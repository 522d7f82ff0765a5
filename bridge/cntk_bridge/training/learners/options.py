"""Clipping and regularisation, which any learner can add to its rule."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import concat, total
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, maximum, minimum, reshape, where
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.values.dictionary.types import CNTKDictionary, copied


@dataclass(eq=False, slots=True, kw_only=True)
class AdditionalLearningOptions:
    """Gradient clipping and regularisation for a learner.

    A learner copies its options when it is made, so later changes do not affect it.
    """

    l1RegularizationWeight: float = 0.0
    """After each update, values move toward 0 by this times the rate times the number of samples."""
    l2RegularizationWeight: float = 0.0
    """This times the parameter's value is added to each sample's gradient."""
    gradientClippingThresholdPerSample: float = math.inf
    """The limit on a gradient, which is multiplied by the number of samples. The default is no limit."""
    gradientClippingWithTruncation: bool = True
    """If true, each element is clipped to the limit. If false, each parameter's gradient norm is."""
    gradientClippingGlobalNorm: float = math.inf
    """The limit on the norm of all the mean gradients together, which are scaled down to it by one factor.

    In a Trainer, the norm is over all the learners that have such a limit. The default is no limit.
    """
    dictOptions: CNTKDictionary = field(default_factory=CNTKDictionary)
    """Further options. Only `Learner.MinibatchSizeKey` is read."""


def checked_copy(options: AdditionalLearningOptions | None) -> AdditionalLearningOptions:
    if options is None:
        return AdditionalLearningOptions()
    if not isinstance(options, AdditionalLearningOptions):
        raise TypeError(f"Expected AdditionalLearningOptions, not {options!r}.")
    limits = "gradientClippingThresholdPerSample", "gradientClippingGlobalNorm"
    for name in ("l1RegularizationWeight", "l2RegularizationWeight", *limits):
        if not getattr(options, name) >= 0:
            raise ValueError(f"{name} must be 0 or more, not {getattr(options, name)}.")
    if not isinstance(options.dictOptions, dict):
        raise TypeError(f"dictOptions must be a CNTKDictionary, not {options.dictOptions!r}.")
    return replace(options, dictOptions=copied(options.dictOptions))


def global_norm(gradients: Iterable[Tensor]) -> Tensor:
    """The norm of all the gradients as one vector, in Double. A sparse one is never made dense."""
    parts = (rows.sums if (rows := touched(x)) else x for x in gradients)
    squares = [reshape(cast(total(x * x), FLOAT64), (1, 1)) for x in parts]
    return apply(Opcode.SQRT, total(concat(squares, 1)))


def clipped(
    options: AdditionalLearningOptions, gradient: Tensor, samples: Tensor, scale: Tensor | None
) -> Tensor:
    """`scale` is the factor that clipping by the global norm has found, which is applied first."""
    if scale:
        gradient = gradient * cast(scale, gradient.dtype)
    if options.gradientClippingThresholdPerSample == math.inf:
        return gradient
    limit = samples * options.gradientClippingThresholdPerSample
    if options.gradientClippingWithTruncation:
        return where(gradient > limit, limit, where(gradient < -limit, -limit, gradient))
    norm = apply(Opcode.SQRT, total(gradient * gradient))
    return gradient * where(norm > limit, limit / norm, 1)


def soft_threshold(options: AdditionalLearningOptions, value: Tensor, step: Tensor) -> Tensor:
    """L1 regularisation: move toward 0 by `step` times the weight, stopping at 0."""
    amount = step * options.l1RegularizationWeight
    return value - minimum(maximum(value, -amount), amount)
