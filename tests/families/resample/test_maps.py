"""The host's arithmetic on scales, against float32's own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_tritonops.families.resample import pooling_maps, scales

SIZES = st.integers(1, 300) | st.integers(1, 2**24 - 1)
LENGTHS = st.integers(1, 300) | st.integers(1, 50_000)


@given(SIZES, SIZES)
def test_a_ratio_has_the_bits_of_a_division(a, b):
    assert scales.Ratio.of(a, b).bits == (np.float32(a) / np.float32(b)).view(np.int32)


def as_float(ratio):
    return np.int32(ratio.bits).view(np.float32).astype(np.float64)


@settings(max_examples=200)
@given(LENGTHS, LENGTHS, st.booleans())
def test_no_position_has_more_terms_than_its_map_allows(size, outputs, is_centred):
    centre, positions = 0.5 * is_centred, np.arange(size + 1)
    ratio = as_float(scales.ratios(size, outputs, None, not is_centred)[0])
    places = ((np.arange(outputs) + centre) * ratio - centre).astype(np.float32)
    counts = np.bincount(np.floor(places).astype(int) + 1, minlength=3)
    most = (counts[1:] + counts[:-1]).max()
    assert most <= scales.linear_inverse(size, outputs, None, not is_centred).terms

    inverse = as_float(scales.ratios(size, outputs, None, False)[1])
    firsts = np.ceil((positions * inverse - centre).astype(np.float32)).clip(max=outputs)
    assert np.diff(firsts).max() <= scales.nearest_inverse(size, outputs, None, is_centred).terms


@given(st.integers(1, 300), st.integers(1, 300))
def test_bins_have_just_as_many(size, bins):
    starts, stops = np.arange(bins) * size // bins, -(-np.arange(1, bins + 1) * size // bins)
    positions = np.arange(size)[:, None]
    covers = (starts <= positions) & (positions < stops)
    assert pooling_maps.binned(size, bins).terms == covers.sum(0).max()
    assert pooling_maps.unbinned(size, bins).terms == covers.sum(1).max()
