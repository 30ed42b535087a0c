"""From nodes to the evaluator's steps, and which expressions share a compiled kernel."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from ....core.arguments import Arguments
from ....core.dtypes import WORDS
from ....core.operand import WIDEST_ELEMENT, Operand
from ....core.plan import ZERO, PlanBuilder
from ....core.rounding import float32_bits
from ..kernels import activations, arithmetic
from ..kernels.evaluator import ADDRESS, DTYPES, Choice, Program, Step, Uniform
from ..nodes import (
    Address,
    Apply,
    Cast,
    Constant,
    Expression,
    Leaf,
    Load,
    Node,
    Number,
    Pad,
    Replaced,
    nodes_under,
    number_dtype,
    resolved,
)

UNIFORMS = Number, Constant, Address
STEPS = Cast, Pad, Apply

_LIMITS = arithmetic.CLAMP, *(arithmetic.at_least, arithmetic.at_most) * arithmetic.CLAMP_KEEPS_TIES
_ARITHMETIC = arithmetic.add, arithmetic.mul, arithmetic.maximum, arithmetic.minimum
_OF_FLOATS = activations.sigmoid_backward, activations.tanh_backward
_PREDICATES = (
    *(arithmetic.eq, arithmetic.ne, arithmetic.lt, arithmetic.le, arithmetic.gt, arithmetic.ge),
    *(arithmetic.logical_and, arithmetic.logical_or, arithmetic.logical_not),
)
# These are kept apart, since they would take the others' registers and slow their compile.
_LONG_UNARY = (
    *(activations.silu, activations.gelu, activations.gelu_tanh),
    *(activations.sigmoid, activations.tanh),
)
_LONG_BINARY = (
    *(arithmetic.div, activations.silu_backward),
    *(activations.gelu_backward, activations.gelu_tanh_backward),
)

# The functions that share a kernel, by the number of tensors. Any other has a kernel to itself.
_SHARING: dict[int, tuple[tuple[Any, ...], ...]] = {
    1: ((*_ARITHMETIC, *_LIMITS, arithmetic.neg, arithmetic.absolute), _PREDICATES, _LONG_UNARY),
    2: ((*_ARITHMETIC, activations.threshold_backward, *_OF_FLOATS), _PREDICATES, _LONG_BINARY),
    3: ((arithmetic.addcmul, arithmetic.CLAMP),),
}

_OTHER_HALF = {torch.float16: torch.bfloat16, torch.bfloat16: torch.float16}
_ODD_COLUMNS = Leaf()  # which the tiled skeleton gives after its sources


class Values:
    """This numbers an expression's nodes as the evaluator does, and writes each as its argument."""

    def __init__(self, plan: PlanBuilder, arguments: Arguments, replaced: Replaced) -> None:
        self._plan, self._arguments, self._replaced = plan, arguments, replaced
        self.numbers: dict[object, int] = {}

    def add(self, values: Iterable[object]) -> None:
        for value in values:
            self.numbers[value] = len(self.numbers)

    def forget_from(self, number: int) -> None:
        self.numbers = {value: own for value, own in self.numbers.items() if own < number}

    def numbers_of(self, nodes: Iterable[Node]) -> tuple[int, ...]:
        return tuple([self.numbers[resolved(node, self._replaced)] for node in nodes])

    def uniform(self, node: Node, dtype: torch.dtype) -> Uniform:
        """Return a node of one of the `UNIFORMS`, to be read in this dtype."""
        self.add([node])
        if isinstance(node, Address):
            return Uniform(self._arguments.pointer(node.operand), ADDRESS)
        if isinstance(node, Number):
            word = self._plan.read(node.scalar, *node.conversions, node.dtype) + node.half
            return Uniform(self._arguments.scalar(word), DTYPES.index(dtype))
        assert isinstance(node, Constant)
        bits: Any = float32_bits(node.value) if node.dtype is torch.float32 else node.value
        passed = bits if node.is_compiled_in else self._arguments.word(bits)
        return Uniform(passed, DTYPES.index(dtype))

    def step(self, node: Node, dtype: torch.dtype) -> Step:
        """Return the step that gives a `Cast`, a `Pad` or an `Apply` in this dtype."""
        arguments, function = self.numbers_of(node.arguments), getattr(node, "function", None)
        if isinstance(node, Pad):
            arguments, function = (self.numbers[node.load, "mask"], *arguments), arithmetic.where
        self.add([node])
        choices = (Choice(function, len(arguments)),) if function else ()
        return Step(choices, arguments, DTYPES.index(dtype))


class ProgramBuilder:
    """This makes the program of an expression that reduces nothing, in as few variants as it can.

    One that only chooses among its inputs runs on words, so it serves all dtypes of a width. One
    short function is compiled for both dtypes of 16 bits, and beside the others of its kind.
    """

    def __init__(self, plan: PlanBuilder, expression: Expression, replaced: Replaced) -> None:
        self._plan, self._replaced = plan, replaced
        self._results = [each.value for each in expression.stores]
        self._nodes = nodes = nodes_under(self._results, replaced)
        self.loads = [each for each in nodes if isinstance(each, Load)]
        functions = [each.function for each in nodes if isinstance(each, Apply)]
        self.is_copy = not functions
        self.moves_bits = set(functions) <= {arithmetic.where} and Cast not in map(type, nodes)
        halves = [x.dtype for x in (*self._results, *self.loads) if x.dtype in _OTHER_HALF]
        self._is_single = len(functions) == 1 and not self.moves_bits and not expression.is_fused
        is_short = self._is_single and functions[0] not in _LONG_UNARY + _LONG_BINARY
        self._has_both_halves = is_short and bool(halves)
        self._is_swapped = self._has_both_halves and halves[0] is torch.float16

    def compiled(self, dtype: torch.dtype) -> torch.dtype:
        """Return the dtype that stands for this one in the kernel."""
        if self.moves_bits:
            return WORDS[min(dtype.itemsize, WIDEST_ELEMENT)]
        return _OTHER_HALF.get(dtype, dtype) if self._is_swapped else dtype

    def stored(self, operand: Operand) -> Operand:
        """Return an operand with the dtype of the kernel's pointer to it."""
        dtype = WORDS[1] if operand.dtype is torch.bool else self.compiled(operand.dtype)
        return operand._replace(dtype=dtype)

    def build(
        self, arguments: Arguments, is_tiled: bool, word: torch.dtype | None = None
    ) -> Program:
        """Return the program.

        If a copy moves several elements as one `word`, every value has that dtype.
        """
        halved = {each: _in_halves(each) for each in self._nodes if _needs_halves(each)}
        replaced = {**self._replaced, **halved}
        values, nodes = (
            Values(self._plan, arguments, replaced),
            nodes_under(self._results, replaced),
        )
        for load in self.loads:
            values.add([load, (load, "mask")] if load.is_partial else [load])
        values.add([_ODD_COLUMNS] * is_tiled)
        choices, spare = self._shared_functions()
        numbers = [each for each in (*nodes, *spare) if isinstance(each, UNIFORMS)]
        uniforms = [values.uniform(each, word or self.compiled(each.dtype)) for each in numbers]
        steps = []
        for node in [each for each in nodes if each not in values.numbers]:
            step = values.step(node, word or self.compiled(node.dtype))
            if choices and isinstance(node, Apply):
                chosen = arguments.index([each.function for each in choices].index(node.function))
                step = Step(choices, step.arguments + values.numbers_of(spare), step.dtype, chosen)
            steps.append(step)
        is_swapped = arguments.index(int(self._is_swapped)) if self._has_both_halves else False
        return Program(tuple(uniforms), tuple(steps), values.numbers_of(self._results), is_swapped)

    def _shared_functions(self) -> tuple[tuple[Choice, ...], list[Node]]:
        """Return those that the kernel holds, and a zero for each argument that ours lacks."""
        if not self._is_single:
            return (), []
        (node,) = (each for each in self._nodes if isinstance(each, Apply))
        dtype = node.arguments[-1].dtype
        choices = _choices(node.function, len(self.loads), dtype.is_floating_point)
        count = max([each.arity for each in choices], default=0) - len(node.arguments)
        return choices, [Number(ZERO, number_dtype(dtype)) for _ in range(count)]


def _needs_halves(node: Node) -> bool:
    return isinstance(node, Number) and node.dtype.itemsize > WIDEST_ELEMENT


def _in_halves(number: Any) -> Node:
    halves = [Number(number.scalar, number.dtype, number.conversions, half) for half in (1, 0)]
    return Apply(arithmetic.where, (_ODD_COLUMNS, *halves), number.dtype)


@functools.cache
def _choices(function: Any, tensors: int, is_float: bool) -> tuple[Choice, ...]:
    shared = next((each for each in _SHARING.get(tensors, ()) if function in each), ())
    valid = (each for each in shared if is_float or each not in _OF_FLOATS)
    return tuple([Choice(each, len(each.arg_names)) for each in valid])
