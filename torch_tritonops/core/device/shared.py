"""Sums in a program's shared memory, which Triton has no way to index by a value.

An address counts bytes. A tensor of addresses must have an element for each thread or more, since
the threads that share an element would each add it. The caller puts barriers between its phases.
"""

from .language import tl, triton

MOST_BYTES = 40 * 1024
"""What a kernel may declare is 48 KB, with whatever Triton takes."""

_ADD = tl.constexpr("{ .reg .pred p; setp.ge.s32 p, $1, 0; @p red.shared.add.f32 [$1], $2; } // $0")
_TAKE = tl.constexpr("ld.shared.f32 $0, [$1]; st.shared.u32 [$1], 0x80000000;")


@triton.constexpr_function
def _declaration(count: int) -> str:
    return f"{{ .shared .align 16 .f32 sums[{count}]; mov.u32 $0, sums; }} // $1"


@triton.jit
def shared_sums(COUNT: tl.constexpr) -> tl.tensor:
    """The address of so many floats. Take each once before any add."""
    count = tl.full((), COUNT, tl.int32)
    return tl.inline_asm_elementwise(_declaration(COUNT), "=r,r", [count], tl.int32, False, 1)


@triton.jit
def add_to_shared(addresses: tl.tensor, terms: tl.tensor) -> None:
    """Atomically. A negative address is skipped."""
    tl.inline_asm_elementwise(_ADD, "=r,r,f", [addresses, terms], tl.int32, False, 1)


@triton.jit
def take_from_shared(addresses: tl.tensor) -> tl.tensor:
    """The sums so far. It leaves -0, from which the next ones start."""
    return tl.inline_asm_elementwise(_TAKE, "=f,r", [addresses], tl.float32, False, 1)
