"""A plan: what to allocate and what to run, as data.

A plan names tensors by slot: first the call's own in order, and then those that it allocates. Its
records are named tuples, which are far quicker to build than dataclasses. A new shape waits.
"""

import enum
import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch

from .integers import INT32_MAX, maximum, minimum, previous_power_of_two
from .operand import Operand
from .output_strides import preserved_strides
from .strides import c_contiguous_stride
from .variant import Variant

OTHER_OUT = "out has another dtype or device"
TOO_LARGE = "the sizes are too large"
REORDERED = 'ATen\'s bits repeat, and our order of terms could change them, so it needs mode="max"'
BULK_ROWS = "this torch adds whole rows by a new kernel, which ours has not been measured against"
NEEDS_NO_CORRECTION = "ATen's result is right"


class Decline(Exception):
    """Leave the call to PyTorch. The report shows the message as the reason."""


class Device(NamedTuple):
    """This is what a planner may know of where its plan will run. The defaults are an H100's."""

    type: str = "cuda"
    capability: int = 90
    processors: int = 132
    shared_bytes: int = 227 * 1024  # the most that one program may have
    l2_bytes: int = 50 * 2**20
    memory_bytes: int = 80 * 2**30
    tile_scale: int = 1  # the interpreter's cost is by the program, so it asks for larger tiles
    has_bulk_scatter_add: bool = False  # ATen adds whole rows with the bulk copy engine

    @property
    def cached_bytes(self) -> int:
        """Return how much data a plan can count on finding in L2 again: 32 MB of an H100's 50."""
        return previous_power_of_two(self.l2_bytes)

    @property
    def has_fast_float64(self) -> bool:
        """Return whether float64 is quick. GPUs for graphics run it at a 64th of float32's rate."""
        return self.capability in (80, 90, 100)


class Coverage(enum.IntEnum):
    """This says which calls of an op our kernels may take. The gate has the same numbers."""

    NONE = 0
    CORRECTIONS = 1  # only those for which ATen's kernel gives a wrong result
    SAME_BITS = 2  # also those for which we have ATen's bits, or ATen's own do not repeat
    ALL = 3


class Policy(NamedTuple):
    """This is what the switch and PyTorch's flags ask of a plan. It is part of each call's key."""

    coverage: Coverage = Coverage.SAME_BITS
    force: bool = False  # make no decline for speed
    deterministic: bool = False
    warns_only: bool = False  # in deterministic mode ATen warns of an op that races, and runs it
    cudnn: bool = False  # it is enabled. Only an op that `follows_cudnn` is told this and the next.
    tf32: bool = False  # its convolutions may round float32 factors to 11 bits


class Scalar(NamedTuple):
    """This is a number that is read from each call, so that a plan knows only its kind."""

    number: int  # among the call's scalars
    kind: type
    dtype: torch.dtype | None = None  # if it came as a tensor of no dims on the CPU


ZERO = Scalar(-1, int)
"""It is none of the call's, so that an op with no scalar can share the kernel of one that has."""


class Adjustment(enum.IntEnum):
    """This is what a run may do to a scalar besides convert it. The gate has the same numbers."""

    NEGATE = -1
    INVERT = -2  # in float64
    DECLINE_NAN = -3
    DECLINE_ONE = -4  # ATen has a faster kernel for a factor of 1


Conversions = tuple[torch.dtype | Adjustment, ...]


class Launch(NamedTuple):
    """A launch runs a kernel on a one-dimensional grid."""

    variant: Variant
    programs: int
    values: tuple[int, ...]
    overlaps: bool = False  # it may start before the last step ends; see `device/overlap.py`


class Sort(NamedTuple):
    """This is a stable sort by torch.

    Each field is a slot; `order` gets the int64 place of each key.
    """

    keys: int
    sorted_keys: int
    order: int


class Fill(NamedTuple):
    slot: int
    value: float


class Upload(NamedTuple):
    """This is a copy from a tensor on the host. Each field is a slot."""

    source: int
    target: int


class Resize(NamedTuple):
    """Wait for the one integer in slot `counter`, and allocate `slot` anew with so long a `dim`."""

    counter: int
    slot: int
    dim: int


class Expect(NamedTuple):
    """Wait likewise, and decline unless `slot` has so long a `dim`. Until this step, a plan may
    write nothing but its workspace."""

    counter: int
    slot: int
    dim: int


Step = Launch | Sort | Fill | Upload | Resize | Expect

Results = Operand | Sequence[Operand | None]
"""What an op returns, with None for an output that the call does not want."""


class Plan(NamedTuple):
    allocations: tuple[Operand, ...]  # new outputs and workspace, by slot
    scalars: tuple[tuple[int, Conversions], ...]  # each one's number and conversions
    steps: tuple[Step, ...]
    results: tuple[int | None, ...]  # slots
    written: tuple[int, ...]  # the call's own slots that change, and so may overlap no other
    aliases: tuple[int, ...]  # except that these may start just where a written one does
    spans: tuple[int, ...]  # the bytes that each of the call's slots reaches, if any is written
    bytes_moved: int  # of the call's tensors and its results, each once
    corrects: bool  # ATen's kernel may be wrong for this call, so it is no fallback and no judge
    reorders: bool  # its bits differ from ATen's, although those repeat
    left_to_aten: tuple[int, ...]  # results that the op's last argument, a mask, then asks it for
    group: tuple[int, ...]  # for a chain of held calls, those that the plan stands for

    @property
    def variants(self) -> tuple[Variant, ...]:
        return tuple([step.variant for step in self.steps if isinstance(step, Launch)])


class PlanBuilder:
    """This collects the plan for one kind of call, and holds the facts that it may depend on."""

    def __init__(
        self,
        operands: Sequence[Operand],  # every tensor of the call, by slot
        device: Device,
        policy: Policy,
        outs: Sequence[Operand] = (),
        in_place: bool = False,
        on_host: Container[int] = (),  # slots that no kernel can read
    ) -> None:
        self.device, self.policy = device, policy
        self.force, self.deterministic = policy.force, policy.deterministic
        self.corrects = self._reorders = False
        self.in_place, self.tile_scale = in_place, device.tile_scale
        self._operands, self._outs, self.on_host = operands, list(outs), on_host
        self._allocations: list[Operand] = []
        self._scalars: list[tuple[int, Conversions]] = []
        self._steps: list[Step] = []
        self._written: list[int] = []
        self._aliases: list[int] = []
        self._left_to_aten: list[int] = []
        self._visited_bytes: dict[int, int] = {}
        self.expressions: list[Any] | None = None  # with a list, they are noted and not scheduled
        self.group: tuple[int, ...] = ()

    def sibling(self, in_place: bool = False) -> "PlanBuilder":
        """Return an empty builder for the same tensors, such as for a plan that may be given up."""
        return PlanBuilder(self._operands, self.device, self.policy, (), in_place)

    def take_over(self, sibling: "PlanBuilder") -> None:
        """Make the work of a sibling that of this builder, which has none."""
        self._allocations, self._scalars = sibling._allocations, sibling._scalars
        self._steps = sibling._steps

    def forget_writes(self) -> None:
        """Declare that whoever runs the plan sees to its write in place, and to its overlaps."""
        if self._written and not self.in_place:
            raise Decline("the call updates a tensor that is not its result")
        self._written, self._aliases = [], []

    def correct_if(self, is_wrong: bool) -> None:
        """Declare whether ATen's kernel may contradict the op's definition for this call.

        Such a call is taken in every mode, and is not declined for speed.
        """
        if is_wrong:
            self.corrects = self.force = True
        elif self.policy.coverage == Coverage.CORRECTIONS:
            raise Decline(NEEDS_NO_CORRECTION)

    def reorder(self) -> None:
        """Declare that the plan has its own order where ATen repeats its bits, or decline."""
        if self.policy.coverage < Coverage.ALL and not self.force:
            raise Decline(REORDERED)
        self._reorders = True

    def leave_to_aten(self, result: int) -> None:
        """Have ATen's kernel give one of the results that the op's `output_mask` asks for."""
        self._left_to_aten.append(result)

    @property
    def must_report_races(self) -> bool:
        """Return whether an op for which ATen has only atomics must be left to raise or warn."""
        return self.deterministic and not (self.corrects and self.policy.warns_only)

    def output(
        self, sizes: tuple[int, ...], dtype: torch.dtype, strides: tuple[int, ...] | None = None
    ) -> Operand:
        """Return a new tensor, contiguous unless it has `strides`; or the call's next `out` if it
        fits.
        """
        if not self._outs:
            return self.allocate(sizes, dtype, strides)
        out = self._next_out(sizes, dtype)
        if not out.is_contiguous:
            raise Decline("out is not contiguous")
        self._written.append(out.slot)
        return out.dense_view(sizes)

    def strided_out(self, sizes: tuple[int, ...], dtype: torch.dtype) -> Operand | None:
        """Return the call's next `out`, if it has one, for a kernel that can write any strides."""
        return self.update(self._next_out(sizes, dtype), "out") if self._outs else None

    def allocate(
        self, sizes: tuple[int, ...], dtype: torch.dtype, strides: tuple[int, ...] | None = None
    ) -> Operand:
        """Return workspace, which lasts for one run unless the op returns it."""
        strides = c_contiguous_stride(sizes) if strides is None else strides
        # ATen refuses this at once, where a plan for it might take millions of launches.
        if math.prod(sizes) * dtype.itemsize > self.device.memory_bytes:
            raise Decline(TOO_LARGE)
        if 0 in sizes and max(sizes + strides) > 2**63 - 1:  # its other dims may be huge
            raise Decline(TOO_LARGE)
        slot = len(self._operands) + len(self._allocations)
        self._allocations.append(Operand(sizes, strides, dtype, slot))
        return self._allocations[-1]

    def on_device(self, tensor: Operand) -> Operand:
        """Return one of the call's tensors, or a copy of it if it is on the host."""
        if tensor.slot not in self.on_host:
            return tensor
        copy = self.allocate(tensor.sizes, tensor.dtype, preserved_strides(tensor))
        self.add(Upload(tensor.slot, copy.slot))
        return copy

    def update(self, tensor: Operand, name: str = "input") -> Operand:
        """Declare that the plan changes one of the call's inputs in place."""
        if not tensor.is_injective:
            raise Decline(f"the {name} may overlap itself")
        self._written.append(tensor.slot)
        return tensor

    def may_alias(self, tensor: Operand) -> None:
        """Declare that an input may be the written tensor itself: it is laid out just as that is,
        and each of its elements is read before the same thread block writes it."""
        self._aliases.append(tensor.slot)

    def visits_only(self, tensor: Operand, elements: int) -> None:
        """Declare that the plan reads or writes at most so many of an input's elements."""
        self._visited_bytes[tensor.slot] = minimum(
            tensor.distinct_bytes, elements * tensor.itemsize
        )

    def read(self, scalar: Scalar, *conversions: torch.dtype | Adjustment) -> int:
        """Have each run take a scalar through each conversion in turn, or decline as ATen refuses.

        The element is repeated over two int64 words. Returns the first, for `Arguments.scalar`.
        """
        self._scalars.append((scalar.number, conversions))
        return 2 * len(self._scalars) - 2

    def is_given(self, tensor: Operand) -> bool:
        """Return whether it is one of the call's tensors, which the plan did not allocate."""
        return tensor.slot < len(self._operands)

    @property
    def has_out(self) -> bool:
        return bool(self._outs)

    @property
    def has_steps(self) -> bool:
        return bool(self._steps)

    @property
    def launches(self) -> list[Launch]:
        return [each for each in self._steps if isinstance(each, Launch)]

    def add(self, *steps: Step) -> None:
        for step in steps:
            if isinstance(step, Launch):
                _check_widths(step)
        self._steps += steps

    def build(self, results: Results) -> Plan:
        if not self.corrects:
            self.correct_if(False)
        listed = [results] if isinstance(results, Operand) else results
        slots = tuple([each and each.slot for each in listed])
        spans = tuple([each.span for each in self._operands]) if self._written else ()
        work = tuple(self._allocations), tuple(self._scalars), tuple(self._steps)
        overlaps = tuple(self._written), tuple(self._aliases), spans
        towards_aten = self.corrects, self._reorders, tuple(self._left_to_aten)
        return Plan(*work, slots, *overlaps, self._bytes_moved(slots), *towards_aten, self.group)

    def _next_out(self, sizes: tuple[int, ...], dtype: torch.dtype) -> Operand:
        out = self._outs.pop(0)
        if out.dtype != dtype:
            raise Decline(OTHER_OUT)
        if out.sizes != sizes:
            raise Decline("out has to be resized")
        return out

    def _bytes_moved(self, results: tuple[int | None, ...]) -> int:
        tensors = *self._operands, *[each for each in self._allocations if each.slot in results]
        visited = self._visited_bytes
        total = sum([visited.get(each.slot, each.distinct_bytes) for each in tensors])
        return minimum(total, 2**62) if self._steps else 0


def _check_widths(launch: Launch) -> None:
    """Decline a launch with a value that its 32-bit argument cannot hold.

    The driver would read the value's low half, and the kernel would go on with a wrong address.
    """
    values = [launch.values[at] for at in launch.variant.signature.narrow]
    if minimum(0, *values) < -INT32_MAX - 1 or maximum(0, *values) > INT32_MAX:
        raise Decline(TOO_LARGE)
