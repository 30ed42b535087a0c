"""Sums in a program's shared memory, which Triton has no way to index by a value.

An address counts bytes, and a negative one is skipped. A tensor of addresses must have an element
for each thread or more, since the threads that share an element would each add it. The caller puts
barriers between its phases.

Triton repeats an instruction for each layout in which its result is used, even an impure one. So
those that write have no result, and the one that has a result does not write.
"""

from .language import tl, triton

_UNLESS_SKIPPED = "{{ .reg .pred p; setp.ge.s32 p, $1, 0; @p {}; }} // $0"
_ADD = tl.constexpr(_UNLESS_SKIPPED.format("red.shared.add.f32 [$1], $2"))
_BUTTERFLY = "".join(
    f"shfl.sync.bfly.b32 other, sum, {2**step}, 31, -1; add.f32 sum, sum, other; "
    for step in range(5)
)
_ADD_BY_WARP = tl.constexpr(
    "{ .reg .pred adds, same; .reg .b32 lane; .reg .f32 sum, other; mov.f32 sum, $2; "
    "setp.ge.s32 adds, $1, 0; match.all.sync.b32 lane|same, $1, -1; @!same bra.uni ADD; "
    f"{_BUTTERFLY}mov.u32 lane, %laneid; setp.eq.and.u32 adds, lane, 0, adds; "
    "ADD: @adds red.shared.add.f32 [$1], sum; } // $0"
)
_CLEAR = tl.constexpr(_UNLESS_SKIPPED.format("st.shared.v4.b32 [$1], {$2, $2, $2, $2}"))


@triton.constexpr_function
def _declaration(count: int) -> str:
    return f"{{ .shared .align 16 .f32 sums[{count}]; mov.u32 $0, sums; }} // $1"


@triton.jit
def shared_sums(COUNT: tl.constexpr) -> tl.tensor:
    """Return the address of so many floats."""
    count = tl.full((), COUNT, tl.int32)
    return tl.inline_asm_elementwise(_declaration(COUNT), "=r,r", [count], tl.int32, False, 1)


@triton.jit
def clear_shared(sums: tl.tensor, COUNT: tl.constexpr, THREADS: tl.constexpr) -> None:
    """Set sums in shared memory to -0, from which a sum starts. Their count is a multiple of 4."""
    for done in tl.static_range(0, COUNT, 4 * THREADS):
        first = done + 4 * tl.arange(0, THREADS)
        operands = [tl.where(first < COUNT, sums + 4 * first, -1), tl.full((), -(2**31), tl.int32)]
        tl.inline_asm_elementwise(_CLEAR, "=r,r,r", operands, tl.int32, False, 1)


@triton.jit
def add_to_shared(addresses: tl.tensor, terms: tl.tensor, BY_WARP: tl.constexpr = False) -> None:
    """Add to shared memory atomically, by a retry loop.

    With `BY_WARP`, a warp that has one address adds only its sum.
    """
    tl.inline_asm_elementwise(
        _ADD_BY_WARP if BY_WARP else _ADD, "=r,r,f", [addresses, terms], tl.int32, False, 1
    )


@triton.jit
def load_shared(addresses: tl.tensor) -> tl.tensor:
    """Load floats from shared memory. No lane is masked."""
    return tl.inline_asm_elementwise(
        "ld.shared.f32 $0, [$1];", "=f,r", [addresses], tl.float32, False, 1
    )
