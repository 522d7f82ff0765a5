"""Clipping and regularisation, which any learner can add to its rule."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import total
from cntk_bridge.compiler.ir.tensor import Tensor, apply, maximum, minimum, where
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
    dictOptions: CNTKDictionary = field(default_factory=CNTKDictionary)
    """Further options. Only `Learner.MinibatchSizeKey` is read."""


def checked_copy(options: AdditionalLearningOptions | None) -> AdditionalLearningOptions:
    if options is None:
        return AdditionalLearningOptions()
    if not isinstance(options, AdditionalLearningOptions):
        raise TypeError(f"Expected AdditionalLearningOptions, not {options!r}.")
    for name in ("l1RegularizationWeight", "l2RegularizationWeight", "gradientClippingThresholdPerSample"):
        if not getattr(options, name) >= 0:
            raise ValueError(f"{name} must be 0 or more, not {getattr(options, name)}.")
    if not isinstance(options.dictOptions, dict):
        raise TypeError(f"dictOptions must be a CNTKDictionary, not {options.dictOptions!r}.")
    return replace(options, dictOptions=copied(options.dictOptions))


def clipped(options: AdditionalLearningOptions, gradient: Tensor, samples: Tensor) -> Tensor:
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
