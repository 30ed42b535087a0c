"""Random programs of ops, views, writes in place, deletions, observers and backward passes.

One seed chooses a program's steps, and another its sizes and values, so that a long run on a GPU
can use each kernel many times.
"""

import random

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.fusion.support import assert_same, fused_calls, scope
from tests.support import DEVICE
from tests.support.tensors import random_bits

FLOATS = torch.float32, torch.bfloat16, torch.float16
STEPS = 24

_UNARY = (
    *(torch.neg, torch.abs, torch.relu, torch.sigmoid, torch.tanh, torch.exp, torch.rsqrt),
    *(F.silu, F.gelu, F.hardswish, torch.square, torch.clone, torch.Tensor.contiguous),
    *(torch.zeros_like, torch.ones_like, torch.Tensor.detach, lambda x: torch.full_like(x, 2.5)),
    *(lambda x: x * 0.37, lambda x: 1 - x, lambda x: x / 3, lambda x: x.clamp(-0.5, 0.5)),
    lambda x: torch.native_dropout(x, 0.3, True)[0],
    *(lambda x: x**3, lambda x: (x > 0).to(x.dtype), lambda x: x.clamp(-9, 9).int().to(x.dtype)),
)
_BINARY = (
    *(torch.add, torch.sub, torch.mul, torch.mul, torch.div, torch.maximum),
    *(lambda x, y: x.add(y, alpha=0.3), lambda x, y: torch.where(y > 0, x, y)),
    *(lambda x, y: x.masked_fill(y < 0, -2.0), lambda x, y: torch.addcmul(x, x, y, value=0.5)),
    lambda x, y: torch.ops.aten.native_dropout_backward(x, (y > 0).expand_as(x), 1 / 0.9),
)
_IN_PLACE = (
    *(torch.Tensor.add_, torch.Tensor.mul_, torch.Tensor.copy_, torch.Tensor.sub_),
    *(lambda x, _: x.relu_(), lambda x, _: x.mul_(1.5), lambda x, _: x.fill_(0.25)),
    lambda x, _: x.zero_(),
)
_VIEWS = (
    *(lambda x, d: x.transpose(d, 0), lambda x, d: x.narrow(d, 1, x.size(d) - 1)),
    *(lambda x, d: x.chunk(2, d)[-1], lambda x, d: x.select(d, 0).unsqueeze(d)),
    *(lambda x, d: x.flatten(max(d - 1, 0), d), lambda x, d: x.unflatten(d, (2, -1))),
    *(lambda x, d: x[..., ::2], lambda x, d: x.narrow(d, 0, 1).expand_as(x)),
    *(lambda x, d: x.reshape(x.shape[::-1]), lambda x, d: x.unfold(d, 2, 1)[..., 1]),
)
_MOVES = (
    *(
        lambda x, y, d: torch.cat([x, y], d),
        lambda x, y, d: torch.stack([x, y], d).flatten(d, d + 1),
    ),
    *(lambda x, y, d: x.roll(3, d), lambda x, y, d: x.roll((1, -2), (0, -1))),
    *(lambda x, y, d: x.flip(d), lambda x, y, d: F.pad(x, (1, 3), value=0.5)),
    lambda x, y, d: torch.cat(x.chunk(2, d)[::-1], d),
    lambda x, y, d: x + torch.ones(x.size(-1), device=DEVICE),
    *(lambda x, y, d: x.index_select(0, _order_of(x)), lambda x, y, d: y[_order_of(y)] * x),
    lambda x, y, d: x.index_select(d, _order_of(x, d)),
    lambda x, y, d: x.new_zeros(1024, *x.shape[1:]).index_add_(0, _order_of(x), x)[: len(x)],
)
_REDUCTIONS = (
    *(lambda x, d: x.sum(d, True), lambda x, d: x.mean(d, True), lambda x, d: x.amax(d, True)),
    *(lambda x, d: x - x.mean(d, True), lambda x, d: x * x.var(d, keepdim=True)),
    *(lambda x, d: x.softmax(d), lambda x, d: x.log_softmax(d), lambda x, d: x + x.sum()),
    lambda x, d: x * x.square().mean(-1, True).rsqrt(),
    lambda x, d: F.layer_norm(x, x.shape[-1:], x.flatten(0, -2)[0], x.flatten(0, -2)[-1]),
    lambda x, d: F.rms_norm(x, x.shape[-1:]),
)
# Each takes a tensor, a weight and a bias for its second dim, and running statistics.
_OF_CHANNELS = (
    lambda x, affine, _: F.group_norm(x, 2, *[each.to(x.dtype) for each in affine]),
    lambda x, affine, _: F.group_norm(x, 1),
    lambda x, affine, _: F.instance_norm(x),
    lambda x, affine, running: torch.native_batch_norm(x, *affine, *running, True, 0.1, 1e-5)[0],
    lambda x, affine, running: F.batch_norm(x, *running, training=True),
    lambda x, affine, running: F.batch_norm(x, *running),
    lambda x, affine, _: x * _mean_loss(x),
    lambda x, affine, _: x + F.cross_entropy(rows := x.flatten(1), _classes_of(rows)),
    lambda x, affine, _: F.cross_entropy(x, _classes_of(x), reduction="none").unsqueeze(1),
)
_OBSERVERS = (
    *(lambda x: bool(x.data_ptr()), lambda x: x.detach().argsort(stable=True)),
    *(lambda x: repr(x[(0,) * x.ndim].item()), lambda x: x.untyped_storage().nbytes()),
    lambda x: x.detach().to("cpu", copy=True),
)


def _order_of(x, dim=0):
    """No index comes twice, so sums by atomics have fixed bits."""
    return torch.randperm(x.size(dim), device=DEVICE)


def _classes_of(scores):
    return torch.randint(scores.size(1), scores[:, 0].shape, device=DEVICE)


def _mean_loss(scores):
    """ATen sums the losses of pixels by atomics, and so has no fixed bits."""
    reduction = "mean" if tto.is_enabled("nll_loss2d_forward") else "none"
    losses = F.cross_entropy(scores, _classes_of(scores), ignore_index=1, reduction=reduction)
    return losses.mean() if losses.ndim else losses


class Program:
    def __init__(self, seed, sizes_seed, is_large=False):
        self.chance, self.seen = random.Random(seed), []
        torch.manual_seed(sizes_seed)
        own, unit = random.Random(sizes_seed), self.chance.choice((1, 2, 8, 8))
        lengths = (own.randint(*x) for x in ((3, 6), (5, 9), (2, 5)))
        sizes = [size * factor for size, factor in zip(lengths, (2, 2, unit), strict=True)]
        sizes[0] *= self.chance.choice((1, 1, 4))  # ATen adds a few rows in order
        if is_large:
            sizes[self.chance.randrange(3)] *= 16
            sizes[self.chance.randrange(1, 3)] *= 16 * 8 // unit
        has_gradients = self.chance.random() < 0.5
        self.leaves = [self._input(sizes, has_gradients) for _ in range(3)]
        self.tensors = list(self.leaves)

    def _input(self, sizes, has_gradients):
        dtype = self.chance.choice(FLOATS)
        if self.chance.random() < 0.1:
            return random_bits(sizes, dtype)
        return torch.randn(sizes, dtype=dtype, device=DEVICE, requires_grad=has_gradients)

    def run(self):
        """Return all that the program saw, its errors included, and its last tensors."""
        steps = self._unary, self._binary, self._cast, self._view, self._in_place, self._move
        steps += self._reduce, self._by_channels, self._observe, self._backward
        for step in self.chance.choices(steps, (5, 6, 2, 3, 2, 2, 2, 1.5, 1, 0.7), k=STEPS):
            # Each step draws from a copy, so that an error at one size changes no later choice.
            outer, self.chance = self.chance, random.Random(self.chance.random())
            try:
                step()
            except (RuntimeError, IndexError, ValueError) as error:
                if "torch_tritonops" in str(error):
                    raise
                self.seen.append(f"{len(self.tensors)} {step.__name__} {error}"[:120])
            self.chance = outer
        return self.seen, [each.detach() for each in self.tensors]

    def _take(self):
        """Return a tensor, mostly the newest. Most are then deleted, as temporaries are."""
        at = -1 if self.chance.random() < 0.7 else self.chance.randrange(-len(self.tensors), 0)
        is_deleted = self.chance.random() < 0.75 and len(self.tensors) > 3
        return self.tensors.pop(at) if is_deleted else self.tensors[at]

    def _partner(self, x, may_broadcast=True):
        y = self.chance.choice([x, *[each for each in self.tensors if each.shape == x.shape] * 3])
        if may_broadcast and self.chance.random() < 0.3:
            return y.narrow(self._dim(y), 0, 1)
        return y

    def _dim(self, x):
        return x.ndim - 1 if self.chance.random() < 0.5 else self.chance.randrange(x.ndim)

    def _unary(self):
        self.tensors.append(self.chance.choice(_UNARY)(self._take()))

    def _binary(self):
        x = self._take()
        self.tensors.append(self.chance.choice(_BINARY)(x, self._partner(x)))

    def _cast(self):
        self.tensors.append(self._take().to(self.chance.choice(FLOATS)))

    def _view(self):
        x = self._take()
        self.tensors.append(self.chance.choice(_VIEWS)(x, self._dim(x)))

    def _in_place(self):
        x = self._take()
        self.tensors.append(x)
        target = self.chance.choice(_VIEWS)(x, self._dim(x)) if self.chance.random() < 0.3 else x
        source = self._partner(target)
        # ATen does not see every overlap, and what it then writes is a race.
        source = source * 2 if self.chance.random() < 0.5 or source is not target else source
        with torch.set_grad_enabled(self.chance.random() < 0.7):
            self.chance.choice(_IN_PLACE)(target, source)

    def _move(self):
        x = self._take()
        self.tensors.append(self.chance.choice(_MOVES)(x, self._partner(x, False), self._dim(x)))

    def _reduce(self):
        x = self._take()
        self.tensors.append(self.chance.choice(_REDUCTIONS)(x, self._dim(x)))

    def _by_channels(self):
        x = self._take()
        vectors = [torch.rand(x.size(1), device=DEVICE) for _ in range(4)]
        affine = [each.requires_grad_(x.requires_grad) for each in vectors[:2]]
        self.leaves += affine
        self.tensors.append(self.chance.choice(_OF_CHANNELS)(x, affine, vectors[2:]))
        self.seen += vectors[2:]

    def _observe(self):
        self.seen.append(self.chance.choice(_OBSERVERS)(self._take()))

    def _backward(self):
        y, leaves = self._take(), [each for each in self.leaves if each.requires_grad]
        if y.requires_grad:
            seed = torch.randn(y.shape, dtype=y.dtype, device=DEVICE)
            gradients = torch.autograd.grad(y, leaves, seed, retain_graph=True, allow_unused=True)
            made = [each for each in gradients if each is not None]
            self.tensors += [each for each in made if each.ndim > 1]
            self.seen += [each for each in made if each.ndim == 1]


def compare(seed, sizes_seed=0, is_large=False):
    """Return the number of calls that were fused."""
    mode = "default" if seed % 4 == 3 else "max"
    with scope(fuse=False, mode=mode):
        expected = Program(seed, sizes_seed, is_large).run()
    with scope(mode=mode) as report:
        results = Program(seed, sizes_seed, is_large).run()
    assert_same(results, expected)
    return fused_calls(report)
