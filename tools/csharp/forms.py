"""The form in which each C# argument reaches Python."""

from enum import Enum

from .table import Member, Parameter, Type

_ARRAYS = {
    "T[]",
    "float[]",
    "double[]",
    "int[]",
    "IEnumerable<T>",
    "IEnumerable<float>",
    "IEnumerable<double>",
}
_OUTPUT_MAPS = {"outputs", "outputsToFetch", "outputsToEvaluate", "gradients", "computedMeanAndVariances"}
# CNTK takes null for these, although their signatures do not say so.
_NULLABLE = {
    *((owner, name) for owner in ("CNTKLib", "Trainer") for name in ("model", "evaluationFunction")),
    ("Value", "mask"),
    ("Variable", "value"),
}

SCALARS: dict[str, type] = {
    "bool": bool,
    "int": int,
    "uint": int,
    "long": int,
    "ulong": int,
    "float": float,
    "double": float,
    "T": float,
}


class Form(Enum):
    """The values name the methods of the assembly's Argument class."""

    SCALAR = ""
    OBJECT = "Of"
    OPTIONAL = "OrNone"
    DATA = "Data"
    BORROWED = "Borrowed"
    FLAGS = "Flags"
    SEQUENCES = "Sequences"
    MAP = "Map"
    OUTPUTS = "Outputs"


def form_of(parameter: Parameter, member: Member, types: dict[str, Type]) -> Form:
    name = parameter.type
    if name in SCALARS or (name in types and types[name].is_enum):
        return Form.SCALAR
    if name.startswith(("IDictionary<", "UnorderedMap")):
        return Form.OUTPUTS if parameter.name in _OUTPUT_MAPS else Form.MAP
    if parameter.default == "null" or (member.owner, parameter.name) in _NULLABLE:
        return Form.OPTIONAL
    if member.is_generic and member.owner != "Value" and name == "DeviceDescriptor":
        return Form.OPTIONAL  # Constant.Scalar<T> and the random views choose one themselves
    if (member.owner, parameter.name) == ("NDArrayView", "dataBuffer"):
        return Form.BORROWED
    # The integers that make a Value are data. Elsewhere they are a few dimensions, and go in a list.
    if name in _ARRAYS or (name == "IEnumerable<int>" and member.owner == "Value"):
        return Form.DATA
    if name == "IEnumerable<bool>" and member.owner == "Value":
        return Form.FLAGS
    return Form.SEQUENCES if name.startswith("IEnumerable<IEnumerable<") else Form.OBJECT
