"""From a variant to a binary. This needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from ..plans.plan import Passed, Variant, leaves, map_leaves


def compile_variant(variant: Variant, capability: int) -> CompiledKernel:
    """`capability` is 90 for sm_90."""
    types = map_leaves(
        lambda leaf: leaf.type if isinstance(leaf, Passed) else "constexpr", variant.parameters
    )
    constants = {
        path: leaf for path, leaf in leaves(variant.parameters) if not isinstance(leaf, Passed)
    }
    signature = dict(zip(variant.kernel.arg_names, types, strict=True))
    return triton.compile(
        ASTSource(variant.kernel, signature, constants),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": variant.warps, "maxnreg": variant.registers},
    )
