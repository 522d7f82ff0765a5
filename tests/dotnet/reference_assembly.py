"""C# source from the table of CNTK 2.7's API: an assembly like CNTK's, and a user of every member."""

import re
from collections import defaultdict

from tools.csharp import table

ROWS = table.rows(table.FOLDER / "cntk.tsv")
USINGS = "using System; using System.Collections; using System.Collections.Generic;"


def reference_source(version):
    """Each member is declared where CNTK declared it, which is not always where CntkBridge does."""
    heads, bodies = {}, defaultdict(list)
    for row in ROWS:
        owner, kind, signature = row["type"], row["kind"], row["signature"]
        name = owner.rpartition(".")[2]
        if kind == "enum":
            heads[owner] = f"enum {name}"
        elif kind == "class":
            base = table.split(signature.partition(" : ")[2])[0]
            heads[owner] = f"class {name} : {base}"
            inherits = "" if base == "object" else " : base(stub)"
            bodies[owner].append(f"internal {name}(Stub stub){inherits} {{ }}")
        elif kind == "enum value":
            bodies[owner].append(f"{signature},")
        else:
            bodies[owner].append(_stub(kind, signature.removeprefix("[Obsolete] ")))

    def declaration(owner):
        nested = [declaration(other) for other in heads if other.rpartition(".")[0] == owner]
        return "\n".join([f"public {heads[owner]} {{", *bodies[owner], *nested, "}"])

    types = "\n".join(declaration(owner) for owner in heads if "." not in owner)
    identity = f'[assembly: System.Reflection.AssemblyVersion("{version}")]'
    return f"{USINGS}\n{identity}\nnamespace CNTK {{ internal enum Stub {{ }}\n{types}\n}}"


def _stub(kind, signature):
    if kind == "ctor":
        return f"public {signature} : this(default(Stub)) {{ }}"
    if kind == "static field":
        return f"public {signature};"
    if signature.endswith("}"):
        return "public " + re.sub(r"\b([gs]et);", r"\1 => throw null;", signature)
    return f"public {signature} => throw null;"


def uses():
    """A static method for each member, which refers to it."""
    rows = [row for row in ROWS if row["kind"] not in ("class", "enum", "enum value")]
    for number, row in enumerate(rows):
        member = table._member(row["type"], row["kind"], row["signature"])
        declared = [re.sub(r"\bT\b", "float", f"{x.type} a{i}") for i, x in enumerate(member.parameters)]
        arguments = ", ".join(f"{'out ' if x.is_out else ''}a{i}" for i, x in enumerate(member.parameters))
        parameters = ", ".join([f"{member.owner} self", *declared])
        yield f"public static void Use{number}({parameters}) {{ {_statement(member, arguments)}; }}"


def _statement(member, arguments):
    target = member.owner if member.is_static else "self"
    if member.kind == "ctor":
        return f"_ = new {member.owner}({arguments})"
    if member.kind == "conversion":
        return f"_ = ({member.name.removeprefix('operator ')})a0"
    if member.kind == "operator":
        return f"_ = a0 {member.name[-1]} a1"
    if member.kind in ("method", "static"):
        return f"{target}.{member.name}{'<float>' if member.is_generic else ''}({arguments})"
    place = f"self[{arguments}]" if member.kind == "indexer" else f"{target}.{member.name}"
    return f"{place} = {place}" if member.has_setter else f"_ = {place}"
