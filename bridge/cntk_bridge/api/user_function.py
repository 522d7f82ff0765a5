"""UserFunction: an operation that runs the program's own code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.variable import Operand
from cntk_bridge.serialization import user_functions
from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.shape import NDShape

Arrays = Sequence[NDArray[Any]]


class UserFunction:
    """An operation whose forward and backward passes are your own code. Subclass it, and call `Apply`.

    The compiled step pauses for each call, and the operations around it are fused as usual.

    Each array has a row for each sample of the minibatch, followed by the variable's axes in reverse order.
    Sequences lie one after another, without padding. An operand without dynamic axes has one row. The arrays
    are the step's own memory, and hold their data only until the method returns.

    Example:
        class Cube(UserFunction):
            def Forward(self, inputs, outputs):
                outputs[0][...] = inputs[0] ** 3

            def Backward(self, inputs, outputs, outputGradients, inputGradients):
                inputGradients[0][...] = 3 * inputs[0] ** 2 * outputGradients[0]

        y = Cube().Apply([x])
    """

    NeedsZeros: bool = True
    """Whether the arrays to be written start as zeros. If it writes all their elements, false saves time."""

    @property
    def OpName(self) -> str:
        """The name under which it is saved and registered. By default it is the name of the class."""
        return type(self).__name__

    def InferOutputs(self, inputShapes: list[NDShape]) -> Iterable[Iterable[int]]:
        """The shape of each output. By default there is one, with the shape of the first input.

        The outputs have the element type and the dynamic axes of the inputs.

        Args:
            inputShapes: The shape of each input. Free dimensions are asked about again once they are known.
        """
        return inputShapes[:1]

    def Forward(self, inputs: Arrays, outputs: Arrays) -> None:
        """Compute the outputs.

        Args:
            inputs: The value of each input, which is read-only.
            outputs: An array of zeros for each output, to be written into.
        """
        raise NotImplementedError(f"The user function {self.OpName} has no Forward.")

    def Backward(
        self, inputs: Arrays, outputs: Arrays, outputGradients: Arrays, inputGradients: Arrays
    ) -> None:
        """Compute the inputs' gradients. It is called only if a gradient has to pass through the function.

        Args:
            inputs: The value of each input, which is read-only.
            outputs: What `Forward` computed from them, which is read-only.
            outputGradients: The gradient of each output, which is read-only.
            inputGradients: An array of zeros for each input, to be written into. That of an input without
                dynamic axes takes the sum over the samples.
        """
        raise NotImplementedError(
            f"The user function {self.OpName} has no Backward. Write one, or use StopGradient on its output."
        )

    def Serialize(self) -> Mapping[str, object]:
        """The settings that a model file keeps, and gives to the registered factory. By default, none."""
        return CNTKDictionary()

    @checked
    def Apply(self, inputs: Iterable[Operand], name: str = "") -> Function:
        """Add the operation to a graph. The graph and its clones all call this same object.

        Args:
            inputs: Its operands.

        Raises:
            ValueError: There are none, or `InferOutputs` gives no usable shapes.
        """
        operands = list(inputs)
        if not operands:
            raise ValueError(f"The user function {self.OpName} needs at least one input.")
        return operation(user_functions.operation_of(self), operands, name)

    @staticmethod
    @checked
    def Register(opName: str, factory: Callable[[CNTKDictionary], UserFunction]) -> None:
        """Let `Function.Load` read models that have a user function. A later factory replaces an earlier one.

        Args:
            opName: The function's `OpName`.
            factory: Makes the function from what its `Serialize` returned.
        """

        def make(state: CNTKDictionary) -> UserFunction:
            function = factory(state)
            if not isinstance(function, UserFunction):
                raise TypeError(f"The factory for {opName} must return a UserFunction, not {function!r}.")
            return function

        user_functions.factories[opName] = make

    def output_shapes(self, inputs: list[NDShape]) -> Iterable[Iterable[int]]:
        """A user's rule is given plain numbers, so with one the step is compiled for each free length."""
        if type(self).InferOutputs is UserFunction.InferOutputs:
            return inputs[:1]
        return self.InferOutputs([NDShape(map(int, shape)) for shape in inputs])

    def bind(self, method: str, groups: Sequence[Arrays]) -> Callable[[], None]:
        """The call of Forward or Backward on these lists of arrays, the last of which it writes."""
        call = getattr(self, method)
        arguments = [*map(tuple, groups)]  # in a list, `outputs[0] = y` would silently lose the result
        results = arguments[-1]
        cleared = results if self.NeedsZeros else ()

        def perform() -> None:
            for result in cleared:
                result.fill(0)
            returned = call(*arguments)
            if returned is not None and not _is_among(returned, results):
                raise TypeError(
                    f"{self.OpName}.{method} must write into the arrays of its last argument, "
                    "as in `outputs[0][...] = y`, and return nothing."
                )

        return perform


def _is_among(returned: object, results: Arrays) -> bool:
    """NumPy's functions return the array that they are given as `out`."""
    return isinstance(returned, np.ndarray) and any(np.may_share_memory(returned, x) for x in results)
