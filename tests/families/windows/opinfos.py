"""Samples and bad inputs for the ops over sliding windows."""

import torch

from tests.support import references
from tests.support.samples import COMPLEX, FLOATING, OpInfo, Sample


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def image(shape, kernel, dilation=1, padding=0, stride=1):
    return Sample(shape, tuple(map(pair, (kernel, dilation, padding, stride))))


def columns(shape, size, kernel, dilation=1, padding=0, stride=1):
    return Sample(shape, (size, *image(shape, kernel, dilation, padding, stride).arguments))


def unfolded(sample):
    """The fold that undoes this unfold's change of shape."""
    rank = len(sample.arguments[0])
    *batch, channels = sample.shape[:-rank]
    size = sample.shape[-rank:]
    taps, windows = references.window_index(size, *sample.arguments).shape
    return Sample((*batch, channels * taps, windows), (size, *sample.arguments))


IMAGES = {
    "typical": image((2, 16, 6, 8), 3, padding=1, stride=2),
    "same_size": image((2, 3, 8, 8), 3, padding=1),
    "all_different": image((2, 3, 11, 9), (3, 2), (2, 3), (1, 2), (2, 1)),
    "unbatched": image((3, 5, 6), 2),
    "empty_batch": image((0, 3, 5, 5), 2),
    "one_tap": image((2, 3, 4, 5), 1),
    "one_tap_padded": image((2, 3, 4, 5), 1, padding=2, stride=2),
    "one_window": image((2, 3, 4, 5), (4, 5)),
    "one_pixel": image((2, 3, 1, 1), 3, padding=1),
    "small_odd_planes": image((2, 32, 7, 7), 3, padding=1),
    "patches": image((2, 3, 32, 48), 16, stride=16),
    "patches_of_14": image((1, 2, 28, 42), 14, stride=14),
    "overlapping_patches": image((1, 2, 32, 32), 24, padding=4, stride=16),
    "gaps": image((1, 2, 11, 12), 2, stride=(4, 5)),
    "shared_factor": image((1, 2, 13, 14), 3, dilation=(2, 6), padding=(1, 3), stride=4),
    "stride_past_the_end": image((2, 2, 5, 4), 2, padding=1, stride=1000),
    "mostly_padding": image((1, 2, 2, 3), 2, padding=6, stride=3),
    "column_of_samples": image((2, 3, 20, 1), (9, 1), padding=(4, 0), stride=(2, 1)),
    "wide_window_on_a_column": image((2, 2, 20, 1), (16, 16), padding=(0, 8), stride=(1, 16)),
    "many_terms": image((1, 2, 9, 10), (6, 7), dilation=(1, 2), padding=3),
    "huge_window": image((1, 1, 386, 385), 384),
    "long_window": image((1, 2, 1, 2056), (1, 2048)),
    "audio_frames": image((2, 1, 1, 4096), (1, 2048), stride=(1, 512)),
}

NEAR_2_63 = 2**63 - 1
BAD_GEOMETRY = {
    "zero_kernel": {"kernel": 0},
    "negative_kernel": {"kernel": (2, -2)},
    "zero_stride": {"kernel": 2, "stride": (1, 0)},
    "zero_dilation": {"kernel": 2, "dilation": (0, 1)},
    "negative_padding": {"kernel": 2, "padding": (0, -1)},
    "window_too_large": {"kernel": 5},
    "dilated_window_too_large": {"kernel": 2, "dilation": 4},
    "huge_dilation": {"kernel": 2, "dilation": (NEAR_2_63 - 1, 1)},
    "three_entries": {"kernel": (2, 2, 2)},
}

WINDOW_DTYPES = *FLOATING, *COMPLEX, torch.bool

IM2COL = OpInfo(
    name="im2col",
    reference=references.unfold,
    dtypes=WINDOW_DTYPES,
    samples=IMAGES,
    errors={
        **{name: image((1, 2, 4, 4), **geometry) for name, geometry in BAD_GEOMETRY.items()},
        # Division that truncates would find one window here.
        "window_one_too_tall": image((1, 1, 2, 5), 3, stride=2),
        "huge_padding": image((1, 2, 4, 4), 2, padding=(2**62, 0)),
        "two_dims": image((4, 4), 2),
        "five_dims": image((1, 1, 1, 4, 4), 2),
        "no_channels": image((1, 0, 4, 4), 2),
        "no_rows": image((1, 2, 0, 4), 2, padding=2),
    },
    op_db_name="nn.functional.unfold",
)

COL2IM = OpInfo(
    name="col2im",
    reference=references.fold,
    dtypes=WINDOW_DTYPES,
    samples={name: unfolded(sample) for name, sample in IMAGES.items()},
    errors={
        **{name: columns((1, 8, 9), (4, 4), **geometry) for name, geometry in BAD_GEOMETRY.items()},
        "window_one_too_tall": columns((1, 9, 2), (2, 5), 3, stride=2),
        "too_few_columns": columns((1, 8, 8), (4, 4), 2),
        "too_many_columns": columns((1, 8, 10), (4, 4), 2),
        "rows_not_whole_windows": columns((1, 7, 9), (4, 4), 2),
        "empty_output": columns((1, 4, 9), (0, 0), 2, padding=2),
        "huge_kernel": columns((1, 8, 9), (4, 4), (NEAR_2_63, 1)),
        "huge_output": columns((1, 4, 9), (NEAR_2_63, 4), 2),
        "one_dim": columns((9,), (4, 4), 2),
        "four_dims": columns((1, 1, 8, 9), (4, 4), 2),
    },
    op_db_name=None,
)


def windows(shape, dim, taps, step):
    unfolded = torch.empty(shape, device="meta").unfold(dim, taps, step)
    return Sample(tuple(unfolded.shape), (shape, dim, taps, step))


UNFOLD_BACKWARD = OpInfo(
    name="unfold_backward",
    reference=references.unfold_backward,
    dtypes=(*FLOATING, *COMPLEX),
    samples={
        "typical": windows((2, 16, 21), 2, 6, 4),
        "same_size": windows((8, 2, 20, 12), 2, 12, 8),
        "patches": windows((2, 32, 48), 1, 16, 16),
        "overlapping_patches": windows((24, 52), 0, 12, 4),
        "first_dim": windows((11, 3), 0, 3, 1),
        "by_a_negative_dim": windows((3, 10, 2), -2, 4, 3),
        "gaps": windows((2, 17), 1, 2, 5),
        "one_window": windows((2, 5), 1, 5, 9),
        "one_tap": windows((7,), 0, 1, 1),
        "many_terms": windows((2, 90), 1, 64, 1),
        "audio_frames": windows((2, 2000), 1, 400, 160),
        "empty": windows((0, 6), 1, 2, 2),
    },
    errors={
        "dim_too_large": Sample((2, 3, 2), ((2, 6), 3, 2, 2)),
        "too_many_windows": Sample((2, 4, 2), ((2, 6), 1, 2, 2)),
        "window_too_large": Sample((2, 1, 7), ((2, 6), 1, 7, 7)),
    },
    op_db_name=None,
)
