"""The protobuf messages of CNTK's files."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each message's fields, numbered from 1. Three are declared differently from CNTK's, with the same bytes:
# a map is a list of entries, which keeps their order; packed numbers are bytes, which NumPy reads at once;
# and dimensions are signed, because the inferred and free ones are negative.
_MESSAGES = {
    "Dictionary": ["uint64 version", "repeated Entry entries"],
    "Entry": ["string key", "DictionaryValue value"],
    "Vector": ["repeated DictionaryValue values"],
    "NDShape": ["repeated int64 dimensions"],
    "Axis": ["int32 index", "string name", "bool ordered"],
    "Packed": ["bytes data"],
    "NDArrayView": ["int32 data_type", "int32 storage", "NDShape shape", "Packed Float", "Packed Double"],
    # After the first two, a field for each ValueType, under its name.
    "DictionaryValue": [
        "uint64 version",
        "int32 type",
        "bool Bool",
        "int32 Int",
        "uint64 SizeT",
        "float Float",
        "double Double",
        "string String",
        "NDShape NDShape",
        "Axis Axis",
        "Vector Vector",
        "Dictionary Dictionary",
        "NDArrayView NDArrayView",
    ],
}


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="cntk.proto", package="cntk", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields, 1):
            *repeated, kind, field_name = declaration.split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".cntk.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"cntk.{name}"))
