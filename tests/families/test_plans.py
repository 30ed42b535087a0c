"""What the planner chooses for a GPU. `EXPECTTEST_ACCEPT=1` rewrites the snapshot."""

import contextlib
import math
import pickle
import random

import pytest
import torch
from expecttest import assert_expected_inline

from benchmarks.cases import WORKLOADS, all_cases
from benchmarks.families.windows.cases import window_cases
from benchmarks.host import SMALL
from benchmarks.series import SERIES, points
from tests.support.checks import ELEMENTWISE
from tests.support.planning import (
    H100,
    bits_of,
    launch_of,
    meta,
    plan_for,
    plan_of,
    pointers_of,
    tile_of,
)
from torch_tritonops.core.operand import Operand
from torch_tritonops.core.plan import Decline, PlanBuilder, Policy
from torch_tritonops.core.variant import Variant
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.plan import plan_contiguous
from torch_tritonops.families.indexed.ops import INDEXED, INDEXED_REDUCTIONS, MASKED_SELECT


def summary(case):
    for launch in plan_of(case).launches:
        shape, vectors = "words", "4/4"
        if tile := tile_of(launch):
            shape = f"{tile.height}x{tile.width}" + "T" * tile.transposed
            vectors = f"{tile.load_vector}/{tile.store_vector}"
        yield (
            f"{case.op + '/' + case.workload:<37.43} {pointers_of(launch)[0][1]:<4} {shape:<8} "
            f"vectors {vectors}  warps {launch.variant.warps}  programs {launch.programs}"
        )


def test_the_plans_for_the_workloads():
    cases = sorted(all_cases(), key=lambda case: case.op)
    indexed = *INDEXED, *INDEXED_REDUCTIONS, MASKED_SELECT
    cases = [case for case in cases if case.dtype == "bfloat16" and OPS[case.op] not in indexed]
    assert_expected_inline(
        "\n".join(line for case in cases for line in summary(case)),
        """\
add/sam_position_bias                 bf16 2x1024   vectors 8/8  warps 4  programs 393216
add/efficientnet_residual             bf16 64x64    vectors 1/8  warps 4  programs 28224
add/volo_residual                     bf16 64x64    vectors 1/8  warps 4  programs 4992
add/llama_rotary                      bf16 2x1024   vectors 8/8  warps 4  programs 16384
add/deberta_scores                    bf16 64x64    vectors 1/8  warps 4  programs 12288
avg_pool2d/inception_v3_channels_last bf16 4x128    vectors 1/1  warps 4  programs 6912
avg_pool2d_backward/inception_v3_channels_l bf16 4x128    vectors 1/1  warps 4  programs 6912
cat/vit_qkv_gradient                  u64  1x512    vectors 2/2  warps 4  programs 14184
cat/swin_qkv_gradient                 u64  1x512    vectors 2/2  warps 4  programs 9408
cat/swin_qkv_gradient                 u16  32x128T  vectors 1/8  warps 4  programs 4704
cat/swin_qkv_gradient                 u64  1x512    vectors 2/2  warps 4  programs 9408
cat/tnt_qk_gradient                   u64  1x512    vectors 2/2  warps 4  programs 4704
cat/tnt_qk_gradient                   u16  16x256   vectors 1/2  warps 4  programs 2457
cat/vit_class_token                   u64  1x256    vectors 2/2  warps 4  programs 48
cat/vit_class_token                   u16  64x128T  vectors 2/8  warps 8  programs 1176
cat/halo_kv_gradient                  u16  64x128T  vectors 8/8  warps 8  programs 2304
cat/halo_kv_gradient                  u64  1x512    vectors 2/2  warps 4  programs 9216
cat/raft_grid                         u16  2048x2T  vectors 8/8  warps 4  programs 677
cat/raft_state                        u64  1x512    vectors 2/2  warps 4  programs 3209
cat/llama_rotary                      u64  1x512    vectors 2/2  warps 4  programs 8192
cat/dense_block                       u64  1x256    vectors 2/2  warps 8  programs 9408
cat/first_keys                        u64  1x512    vectors 2/2  warps 4  programs 8192
col2im/volo                           bf16 512x2T   vectors 1/2  warps 4  programs 18816
col2im/tnt                            bf16 128x16T  vectors 1/8  warps 4  programs 9408
col2im/t2t                            bf16 256x4T   vectors 1/4  warps 4  programs 9408
col2im/resnet_stem                    bf16 128x2T   vectors 1/2  warps 4  programs 37632
col2im/resnet_56                      bf16 1x256    vectors 1/1  warps 4  programs 50176
col2im/resnet_14                      bf16 1x256    vectors 1/1  warps 4  programs 12544
col2im/resnet_7                       bf16 1x256    vectors 1/1  warps 4  programs 25088
col2im/dilated                        bf16 1x256    vectors 1/1  warps 4  programs 32768
col2im/convbert                       bf16 1x256    vectors 1/1  warps 4  programs 24576
col2im/llama4_vision                  bf16 128x16T  vectors 1/2  warps 4  programs 5712
col2im/mistral3_merger                bf16 512x2T   vectors 1/2  warps 4  programs 12100
col2im/efficient_loftr                bf16 128x8T   vectors 1/8  warps 4  programs 19200
col2im/hat                            bf16 64x16T   vectors 1/8  warps 4  programs 5760
col2im/liif                           bf16 1x256    vectors 1/1  warps 4  programs 43223
col2im/audio_frames                   bf16 64x32T   vectors 1/8  warps 8  programs 632
col2im/raft                           bf16 1x256    vectors 1/1  warps 4  programs 134
constant_pad_nd/halo                  u32  1x1024   vectors 1/1  warps 4  programs 12800
constant_pad_nd/halo_gradient         u32  1x1024   vectors 1/1  warps 4  programs 8192
constant_pad_nd/swin_to_whole_windows u64  1x512    vectors 2/2  warps 4  programs 14700
copy_/dense                           u64  1x512    vectors 2/2  warps 4  programs 32768
copy_/transpose                       u16  64x128T  vectors 8/8  warps 8  programs 8192
copy_/nchw_to_nhwc                    u16  64x128T  vectors 8/8  warps 8  programs 6272
copy_/nhwc_to_nchw                    u16  64x128T  vectors 8/8  warps 8  programs 6400
copy_/image_to_planes                 u16  16x256   vectors 1/2  warps 4  programs 2352
copy_/planes_to_image                 u32  words    vectors 4/4  warps 4  programs 12544
copy_/planes_to_patches_16            u32  words    vectors 4/4  warps 4  programs 12544
copy_/planes_to_patches_14            u32  words    vectors 4/4  warps 4  programs 12544
copy_/columns_to_patches              u16  64x128T  vectors 8/8  warps 8  programs 15680
copy_/attention_heads                 u64  1x512    vectors 2/2  warps 4  programs 65536
copy_/swin_windows                    u64  1x512    vectors 2/2  warps 4  programs 18816
copy_/pixel_shuffle                   u16  2048x2T  vectors 8/8  warps 4  programs 16384
copy_/odd_transpose                   u16  words    vectors 4/4  warps 8  programs 5328
copy_/repeat_kv                       u64  1x512    vectors 2/2  warps 4  programs 65536
div/efficientnet_pool_gradient        bf16 2x1024   vectors 8/8  warps 4  programs 28224
flip/image_columns                    u16  16x256   vectors 1/2  warps 4  programs 4811
flip/frame_rows                       u64  1x512    vectors 2/2  warps 4  programs 3209
flip/tokens                           u64  1x512    vectors 2/2  warps 4  programs 4728
im2col/volo                           u16  64x256T  vectors 8/4  warps 8  programs 2688
im2col/tnt                            u16  16x256T  vectors 8/4  warps 4  programs 4704
im2col/t2t                            u16  1x1024T  vectors 1/8  warps 4  programs 4116
im2col/resnet_stem                    u16  1x1024T  vectors 1/8  warps 4  programs 16464
im2col/resnet_56                      u16  1x512    vectors 1/4  warps 4  programs 25088
im2col/resnet_14                      u16  1x512    vectors 1/4  warps 4  programs 6272
im2col/resnet_7                       u16  8x512    vectors 1/4  warps 4  programs 14112
im2col/dilated                        u16  1x512    vectors 1/4  warps 4  programs 16384
im2col/convbert                       u16  1x512    vectors 1/4  warps 4  programs 12288
im2col/llama4_vision                  u16  1x512T   vectors 1/2  warps 4  programs 1428
im2col/mistral3_merger                u16  64x256T  vectors 8/4  warps 8  programs 768
im2col/efficient_loftr                u16  1x512T   vectors 1/2  warps 4  programs 6000
im2col/hat                            u16  64x256T  vectors 8/8  warps 8  programs 864
im2col/liif                           u16  1x512T   vectors 1/2  warps 4  programs 21612
im2col/audio_frames                   u16  32x128T  vectors 8/2  warps 4  programs 1248
im2col/raft                           u16  1x512    vectors 1/4  warps 4  programs 67
max_pool2d_with_indices/inception_v3_channe bf16 2x128    vectors 1/1  warps 4  programs 15200
max_pool2d_with_indices/resnet50_channels_l bf16 2x128    vectors 1/1  warps 4  programs 17024
mul/moe_routing                       bf16 2x1024   vectors 8/8  warps 4  programs 131072
mul/llama_norm_weight                 bf16 2x1024   vectors 8/8  warps 4  programs 16384
mul/efficientnet_gate                 bf16 2x1024   vectors 8/8  warps 4  programs 56448
neg/eva_rotary_half                   bf16 4x512    vectors 4/4  warps 4  programs 3168
roll/swin_56                          u64  1x512    vectors 2/2  warps 4  programs 18816
roll/swin_14                          u64  1x512    vectors 2/2  warps 4  programs 4704
silu/moe_gate                         bf16 2x1024   vectors 8/8  warps 4  programs 49152
silu/eva_gate                         bf16 2x1024   vectors 8/8  warps 4  programs 16448
silu_backward/eva_gate                bf16 2x1024   vectors 8/8  warps 4  programs 16448
sum/swin_tiny                         bf16 32x64    vectors 8/8  warps 8  programs 471
sum/swin_tiny                         fp32 32x8     vectors 1/1  warps 8  programs 24
sum/segformer_b0                      bf16 32x64    vectors 8/8  warps 8  programs 512
sum/segformer_b0                      fp32 32x8     vectors 1/1  warps 8  programs 16
sum/bert_base                         bf16 32x64    vectors 8/8  warps 8  programs 516
sum/bert_base                         fp32 8x32     vectors 1/1  warps 8  programs 24
sum/eva02_small                       bf16 32x64    vectors 8/8  warps 8  programs 516
sum/eva02_small                       fp32 32x8     vectors 1/1  warps 8  programs 48
sum/volo                              bf16 32x64    vectors 8/8  warps 8  programs 396
sum/volo                              fp32 32x8     vectors 1/1  warps 8  programs 48
sum/vit_base                          bf16 32x64    vectors 8/8  warps 8  programs 480
sum/vit_base                          fp32 8x32     vectors 1/1  warps 8  programs 24
threshold_backward/inception_branch   bf16 2x1024   vectors 8/8  warps 4  programs 3475
unfold_backward/halo_columns          bf16 8x256    vectors 1/2  warps 4  programs 16384
unfold_backward/halo_rows             bf16 8x256    vectors 1/2  warps 4  programs 14336
unfold_backward/istft                 bf16 1x1024   vectors 1/1  warps 4  programs 5024
upsample_nearest2d/diffusion_decoder  u16  2x128    vectors 1/1  warps 4  programs 32768
upsample_nearest2d_backward/feature_pyramid bf16 8x128    vectors 1/1  warps 4  programs 27200""",
    )


@pytest.mark.sampled(8)
@pytest.mark.parametrize("workload", WORKLOADS["windows"], ids=lambda workload: workload["name"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("spread", [30, 500])
def test_200_image_sizes_need_at_most_8_kernels_for_unfold_and_fold(workload, dtype, spread):
    """From images that a window barely fits to large ones."""
    height, width = (max(kernel, 2) for kernel in workload["kernel"])
    variants = set()
    for pick in random.Random(0).sample(range(spread**2), 200):
        shape = [2, workload["shape"][1], height + pick // spread, width + pick % spread]
        cases = window_cases({**workload, "shape": shape}, dtype)
        variants |= {launch_of(case).variant for case in cases}
    assert len(variants) <= 8


def test_a_launch_holds_only_data():
    for case in all_cases():
        for variant, _, values, _ in plan_of(case).launches:
            assert Variant.from_name(variant.name) == pickle.loads(pickle.dumps(variant)) == variant
            assert {type(value) for value in values} == {int}


@pytest.mark.parametrize(("stride", "bits"), [(2**31 - 4, 32), (2**31 - 3, 64)])
def test_offsets_widen_by_the_largest_offset_not_the_count(stride, bits):
    (launch,) = plan_for("unsqueeze_copy", meta(2**32).as_strided((2, 3), (stride, 1)), 0).launches
    assert bits_of(launch) == (32, bits)


def test_every_op_is_in_the_host_benchmark_and_the_sweep():
    """A few stand for the elementwise ones, which share their planner and their kernels."""
    measured = {case.op for case in SMALL}
    assert measured == {name.split("/")[0] for name in SERIES}
    assert set(OPS) - ELEMENTWISE < measured


@pytest.mark.sampled(30)
@pytest.mark.parametrize("series", SERIES)
def test_a_sweep_has_the_sizes_that_it_claims(series):
    cases = dict(points(series))
    for elements, case in cases.items():
        inputs = (tensor.numel() for tensor in case.make_inputs("meta"))
        larger = max(*inputs, math.prod(plan_of(case).result.sizes))
        assert elements / 2 <= larger <= elements * 2 or elements < 10_000
    assert max(cases) == 10**8


def test_every_small_geometry_and_layout_has_a_plan():
    """Dims of size 1 and strides of 0 are where a planner's arithmetic goes wrong."""
    choose = random.Random(0).choice
    for _ in range(3000):
        kernel, padding, stride = (
            (choose(options), choose(options))
            for options in ([1, 3, 16, 32], [0, 1, 16], [1, 2, 16])
        )
        size = [
            max(k - 2 * p, 1) + choose([0, 1, 40]) for k, p in zip(kernel, padding, strict=True)
        ]
        shape, geometry = (
            (choose([1, 4]), choose([1, 3, 32]), *size),
            (kernel, (1, 1), padding, stride),
        )
        for op, arguments in ("im2col", geometry), ("col2im", (size, *geometry)):
            strides = [choose([0, 1, 1, 2, 64]) for _ in shape]
            (shape, *_), (launch,), _ = plan_for(
                op, meta(2**40).as_strided(shape, strides), *arguments
            )
            assert launch.programs > 0


@pytest.mark.parametrize(
    ("elements", "itemsize", "source", "target", "declined"),
    [
        (10**8 + 1, 1, 16, 16, True),
        (10**8 + 1, 2, 16, 16, True),
        (10**8, 1, 16, 2, True),
        (10**8 + 1, 4, 16, 16, False),
        (10**8 + 1, 1, 1, 16, False),
        (10**7 + 1, 1, 16, 16, False),
    ],
)
def test_which_dense_copies_are_left_to_memcpy(elements, itemsize, source, target, declined):
    def plan(force):
        dtype = {1: torch.uint8, 2: torch.half, 4: torch.float}[itemsize]
        operands = [
            Operand((elements,), (1,), dtype, *each) for each in enumerate((source, target))
        ]
        builder = PlanBuilder(operands, H100, Policy(force=force), outs=operands[1:])
        return builder.build(plan_contiguous(builder, operands[0]))

    assert plan(force=True).steps
    with pytest.raises(Decline, match="ATen is faster") if declined else contextlib.nullcontext():
        assert plan(force=False).steps
