"""The operations of both levels of the IR: tensors, and the scalar expressions inside a kernel."""

from enum import StrEnum, auto


class Opcode(StrEnum):
    """What a node does. verifier.py has the operands and the attribute that each takes."""

    # Leaves.
    CONST = auto()
    ARRAY = auto()  # memory from outside the program
    SCALAR = auto()  # a number that each run is given
    COORDINATE = auto()  # each element's position along an axis

    # Elementwise. On int32, ADD and MUL wrap around and SHR shifts zeros in.
    NEG = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    XOR = auto()
    SHR = auto()
    LT = auto()  # comparisons give 0 or 1
    LE = auto()
    EQ = auto()
    NE = auto()
    ABS = auto()
    FLOOR = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    POW = auto()
    TANH = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ATANH = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    WHERE = auto()
    CAST = auto()

    # Moving elements.
    RESHAPE = auto()
    EXPAND = auto()  # broadcasting
    VIEW = auto()  # a permutation, a slice, padding or windows
    CONCAT = auto()
    GATHER = auto()
    PUT = auto()  # replaces rows
    PUT_DISJOINT = auto()  # two PUTs that touch different rows, so neither waits for the other
    SCATTER_ADD = auto()
    MATERIALIZE = auto()  # its source, written to memory

    # Combining elements.
    REDUCE = auto()
    SEGMENT_SUM = auto()  # a SCATTER_ADD whose rows have been sorted by destination
    CUSTOM_CALL = auto()  # a routine that each back end supplies
    EXTRA_RESULT = auto()  # a further result of a CUSTOM_CALL

    # These exist only until the first passes have run.
    ONE_HOT = auto()
    SPARSE = auto()
    CUSTOM_GRADIENT = auto()
    DELAY = auto()  # rows of a tensor that is defined later, which closes a recurrence

    # These exist only in a kernel's expressions.
    VAR = auto()  # a loop variable
    LOAD = auto()  # has an index and perhaps a guard, and is 0 where that is false
    AFFINE = auto()  # a sum of indices times steps, plus an offset
    FLOORDIV = auto()
    MOD = auto()
    AND = auto()

    __repr__ = str.__repr__


COMPARISONS = frozenset({Opcode.LT, Opcode.LE, Opcode.EQ, Opcode.NE})
FUNCTIONS = frozenset(
    {Opcode.ABS, Opcode.FLOOR, Opcode.SQRT, Opcode.EXP, Opcode.LOG, Opcode.POW}
    | {Opcode.TANH, Opcode.SINH, Opcode.COSH, Opcode.ASINH, Opcode.ATANH}
    | {Opcode.SIN, Opcode.COS, Opcode.TAN, Opcode.ASIN, Opcode.ACOS, Opcode.ATAN}
)
ARITHMETIC = frozenset({Opcode.NEG, Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.XOR, Opcode.SHR})
ELEMENTWISE = COMPARISONS | FUNCTIONS | ARITHMETIC | {Opcode.WHERE, Opcode.CAST}
