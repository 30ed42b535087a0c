"""From a variant to a binary. This needs no GPU."""

import contextlib
import hashlib
import json
import re
import struct
from typing import Any, NamedTuple

from ..core.device.language import triton
from ..core.variant import Passed, Variant, leaves, map_leaves

# No cluster, no launch attribute, and no use for either scratch pointer.
_PLAIN = {
    "num_ctas": 1,
    "launch_cooperative_grid": False,
    "launch_pdl": False,
    "global_scratch_size": 0,
    "profile_scratch_size": 0,
}
# Triton drops a kernel's asserts unless it is debugging, and then adds one to every sum.
ASSERT_OPTIONS = {"debug": True, "sanitize_overflow": False}
_ENTRY = re.compile(r"\.entry \w+\((?P<parameters>[^)]*)\)[^{]*\.reqntid (?P<threads>\d+)")
_PARAMETER_BITS = re.compile(r"\.param\s+\.(?:[a-z](\d+))?")
# Its magic number, where its two tables start, and the size and the number of each one's entries.
_ELF_HEADER = struct.Struct("<4s28xQQ6x4H")

_hashed: set[Any] = set()


class Binary(NamedTuple):
    """This is what the driver needs of a compiled kernel.

    Unlike Triton's record of one, it pickles.
    """

    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    is_plain: bool


def binary_of(variant: Variant, capability: int) -> Binary:
    kernel = compile_variant(variant, capability)
    resources = 32 * kernel.metadata.num_warps, kernel.metadata.shared
    return Binary(kernel.name, kernel.kernel, *resources, is_launched_plainly(kernel, variant))


def compile_variant(variant: Variant, capability: int) -> Any:
    """Compile a variant. `capability` is 90 for sm_90."""
    types = map_leaves(
        lambda leaf: leaf.type if isinstance(leaf, Passed) else "constexpr", variant.parameters
    )
    constants = {
        path: leaf for path, leaf in leaves(variant.parameters) if not isinstance(leaf, Passed)
    }
    for each in variant.kernel, *constants.values():
        _hash_callees_first(each)
    signature = dict(zip(variant.kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(variant.kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    options = {
        "num_warps": variant.warps,
        "maxnreg": variant.registers or None,
        **ASSERT_OPTIONS,
        **getattr(variant.kernel.fn, "compiler_options", {}),
    }
    # Triton trusts whatever its cache holds, though a crash or a full disk may have cut it short.
    with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError):
        if _is_whole(kernel := triton.compile(source, target, options)):
            return kernel
    _forget_cached(source, target, options)
    return triton.compile(source, target, options)


def _is_whole(kernel: Any) -> bool:
    """Return whether no stage's file is empty, and the binary reaches the end of its own tables."""
    cubin = kernel.kernel
    if not all(kernel.asm.values()) or len(cubin) < _ELF_HEADER.size:
        return False
    magic, programs, sections, *sizes = _ELF_HEADER.unpack_from(cubin)
    ends = programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]
    return bool(magic == b"\x7fELF" and max(ends) <= len(cubin))


def _forget_cached(source: Any, target: Any, options: dict[str, Any]) -> None:
    """Empty the list of files under which Triton's cache has a kernel, so that it compiles anew."""
    compiler = triton.compiler.compiler
    backend = compiler.make_backend(target)
    variables = compiler.get_cache_invalidating_env_vars()
    key = compiler.get_cache_key(source, backend, backend.parse_options(options), variables)
    cache = compiler.get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    cache.put_group(f"{source.name}.json", {})


def _hash_callees_first(function: Any) -> None:
    """Hash a function after its callees.

    In Triton 3.6 a function's hash depends on which of its callees have been hashed before.

    So a process that met its kernels in another order would miss them in the cache on disk.
    """
    if not isinstance(function, triton.JITFunction) or function.fn in _hashed:
        return
    _hashed.add(function.fn)
    for name in function.fn.__code__.co_names:
        _hash_callees_first(function.fn.__globals__.get(name))
    function.hash = None
    hash(function)


def is_launched_plainly(kernel: Any, variant: Variant) -> bool:
    """Return whether a bare `cuLaunchKernel` runs it, given our arguments and then two null
    pointers.

    This reads the binary's own declaration, so it holds for versions of Triton yet to come.
    """
    if any(getattr(kernel.metadata, name, None) != value for name, value in _PLAIN.items()):
        return False
    entry = _ENTRY.search(kernel.asm.get("ptx", ""))
    bits = ["64" if each.type.startswith("*") else each.type[1:] for each in variant.passed]
    return (
        entry is not None
        and _PARAMETER_BITS.findall(entry["parameters"]) == [*bits, "64", "64"]
        and int(entry["threads"]) == 32 * kernel.metadata.num_warps
    )
