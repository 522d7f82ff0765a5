"""The attribute of a custom call: which routine it runs, and with what settings.

Each back end has a table from these classes to its code for them.
"""

from __future__ import annotations

from dataclasses import dataclass

from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.compiler.ir.extents import Count, Extent, Shape
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.compiler.target import Precision

StridedAxes = tuple[tuple[Extent, int], ...]  # each one's length, and its step in memory


@dataclass(frozen=True, kw_only=True)
class Routine:
    """The call's node is the routine's first result, and `extras` describe the others."""

    extras: tuple[tuple[Shape, DType], ...] = ()
    counts: Count | None = None  # a length that the routine finds

    @property
    def lengths(self) -> tuple[Extent, ...]:
        """Those in its settings. They may be symbolic where no operand's size shows it."""
        return ()


@dataclass(frozen=True)
class Gemm(Routine):
    """The product of two matrices, either of which may be transposed first."""

    transpose_a: bool = False
    transpose_b: bool = False
    precision: Precision = "full"  # what the factors may be rounded to


@dataclass(frozen=True)
class Matmul(Gemm):
    """a b, from (a, b)."""


@dataclass(frozen=True)
class AddMatmul(Gemm):
    """c + scale a b in the place of c, from (c, a, b, scale). A scale of 0 leaves c as it is."""


@dataclass(frozen=True)
class ImplicitGemm(Routine):
    """The windows of an image times a matrix, without im2col; with `splits`, their transpose times one."""

    offset: int  # of the first window's first cell
    windows: StridedAxes
    cells: StridedAxes  # of one window
    splits: int  # the number of partial sums over the windows, or 0

    @property
    def lengths(self) -> tuple[Extent, ...]:
        return (self.offset, *(n for axis in (*self.windows, *self.cells) for n in axis))


@dataclass(frozen=True)
class Transpose(Routine):
    """A copy of a strided view. Its axes are those of the result, which may have a sample for each row."""

    offset: int
    axes: StridedAxes
    read_together: tuple[int, ...]  # the axes that are contiguous in the operand, fastest first
    written_together: tuple[int, ...]  # and those in the result


@dataclass(frozen=True, kw_only=True)
class WithEpilogue(Routine):
    """A routine whose result is a matrix, and which can apply an elementwise formula as it writes that.

    The formula is on scalar arrays. That with the key 0 is the plain result. The others are the call's
    operands after the second, each with an element for every element of the result, or for every column.
    """

    epilogue: Tensor | None = None


@dataclass(frozen=True)
class PackedMatmul(WithEpilogue):
    """A strided matrix, such as an image's windows, times weights of (panels, terms, columns in a panel)."""

    offset: int
    rows: StridedAxes
    terms: StridedAxes  # the last has a step of 1

    @property
    def lengths(self) -> tuple[Extent, ...]:
        return (self.offset, *(n for axis in (*self.rows, *self.terms) for n in axis))


@dataclass(frozen=True)
class ToBfloat16(Routine):
    """Floats rounded to bfloat16, two to an int32. A PackedMatmul of such operands has half the terms."""


@dataclass(frozen=True)
class PackBfloat16(Routine):
    """From a matrix of weights to the panels of a PackedMatmul, with two rows in each of theirs."""


@dataclass(frozen=True)
class WinogradWeights(Routine):
    """From a kernel of (height, width, input channels, output channels) to its packed transform."""

    side: int


@dataclass(frozen=True)
class WinogradTiles(Routine):
    """A routine over the tiles of a convolution's result. A tile has `side` pixels on each axis with taps."""

    taps: tuple[int, ...]  # the kernel's height and width
    side: int
    padding: tuple[int, ...]  # the zeros ahead of each axis of the image
    result: tuple[int, int, int]  # height, width and output channels


@dataclass(frozen=True)
class WinogradConvolution(WinogradTiles, WithEpilogue):
    """From an image and transformed weights to the result."""


@dataclass(frozen=True)
class WinogradGradient(WinogradTiles):
    """From an image and the result's gradient to partial sums of the transformed weights' gradient."""


@dataclass(frozen=True)
class WinogradGradientSum(Routine):
    """From those partial sums to the gradient of the kernel."""

    taps: tuple[int, ...]
    side: int


@dataclass(frozen=True)
class Unique(Routine):
    """The different indices in [0, limit) among the operands, and a table of each one's place among them."""

    limit: int


@dataclass(frozen=True)
class OccursOnce(Routine):
    """1 for each index in [0, limit) that no other equals, else 0."""

    limit: int


@dataclass(frozen=True)
class CountingSort(Routine):
    """The positions of a list of indices in order of index, and where each index's run begins and ends."""


@dataclass(frozen=True)
class TopK(Routine):
    """The indices of each row's largest elements, in order."""


@dataclass(frozen=True)
class TakeAlong(Routine):
    """The elements of each row at that row's indices."""


@dataclass(frozen=True)
class PutAlong(Routine):
    """Rows of zeros, but for the given elements at their indices."""


@dataclass(frozen=True)
class SequenceMax(Routine):
    """The largest of each element over each sequence."""


@dataclass(frozen=True)
class CtcPaths(Routine):
    """The forward and the backward pass of connectionist temporal classification."""


@dataclass(frozen=True)
class CtcOccupancy(Routine):
    """From those passes, how likely each step is to emit each label."""


@dataclass(frozen=True)
class EditDistance(Routine):
    """The cheapest edits from one sequence of tokens to another, at these penalties."""

    substitution: float
    deletion: float
    insertion: float


@dataclass(frozen=True)
class GroupRanks(Routine):
    """Each sample's rank by score within its group."""


@dataclass(frozen=True)
class LambdaGradients(Routine):
    """LambdaRank's gradient for each sample."""


@dataclass(frozen=True)
class TopGains(Routine):
    """For each group, the gain of its top-ranked sample as a share of its highest gain."""


@dataclass(frozen=True)
class HostCall(Routine):
    """Code outside the program, which may raise. The run pauses for it, and updates nothing before it."""

    slot: int  # its place among the program's callbacks


@dataclass(frozen=True, eq=False)
class ScanBody:
    """What a scan runs for each time step.

    An array with the key ("operand", i) is the scan's operand; ("result", i) and ("history", i) are
    both its result, as written and as read. They never meet at a row within one time step.
    """

    program: Program
    rows: Count
    offset: Count


@dataclass(frozen=True)
class Scan(Routine):
    """A recurrence. Its first operand has an (offset, rows) pair for each time step."""

    body: ScanBody
