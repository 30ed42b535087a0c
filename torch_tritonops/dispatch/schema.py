"""What an overload's schema says of its calls, and whether an executor can serve them."""

import re

import torch

from ..core.record import Op
from ..runtime.planning import Entry

# What a key can hold, alone, optional or in a list.
_KEYED = re.compile(r"(Optional\[|List\[)*(Tensor|int|SymInt|bool|float|number|str|ScalarType)\]*")
_NUMBER = re.compile(r"(Optional\[)?(int|bool|float|number|Tensor)\]?")


def schema_of(overload: str) -> "torch.FunctionSchema":
    name, _, form = overload.partition(".")
    return torch._C._get_schema(f"aten::{name}", form)


def entry_for(op: Op, overload: str) -> Entry:
    """Return the entry by which an overload reaches its planner.

    Raise `TypeError` for a schema that no plan can describe.
    """
    schema = schema_of(overload)
    arguments, aliases = schema.arguments, [each.alias_info for each in schema.returns]
    types = {each.name: str(each.real_type) for each in arguments}
    read = ((at, each.name) for at, each in enumerate(arguments) if not each.is_write)
    scalars = tuple(at for at, name in read if name in op.scalars)
    for is_served, why in (
        ({str(each.type) for each in schema.returns} == {"Tensor"}, "must return only tensors"),
        (all(each is None or each.is_write for each in aliases), "returns a view"),
        (all(map(_KEYED.fullmatch, types.values())), "has an argument that no key can hold"),
        (any("Tensor" in each for each in types.values()), "takes no tensor"),
        (all(types[each.name] == "Tensor" for each in arguments if each.is_write), "writes a list"),
        (all(_NUMBER.fullmatch(types[arguments[at].name]) for at in scalars), "has no such scalar"),
    ):
        if not is_served:
            raise TypeError(f"torch_tritonops cannot override {schema}: it {why}")
    outs = sum(each.is_out for each in arguments)
    dtypes = tuple(at for at, each in enumerate(types.values()) if "ScalarType" in each)
    return Entry(op, outs, arguments[0].is_write and not arguments[0].is_out, scalars, dtypes)
