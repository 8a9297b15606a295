"""The matrix products, against NumPy's."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from zfree_fast.kernels import layout
from zfree_fast.kernels.continuous.quadratic import quadratic_forms
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.jit import kernel
from zfree_fast.kernels.maths import bit_products, products, running_products
from zfree_fast.kernels.maths.ranges import Range, column_ranges, value_range

from ..cases import assert_close, densities, dtypes, normal, rngs, sizes

shapes = st.tuples(sizes(300), sizes(300), sizes(140))


def sparse_normal(rng, shape, density, dtype):
    return normal(rng, 1, shape, dtype) * (rng.random(shape) < density)


@given(rngs, shapes, densities, dtypes)
def test_affine(rng, shape, density, dtype):
    rows, depth, width = shape
    left, right = (
        sparse_normal(rng, (rows, 64 + depth), density, dtype),
        normal(rng, 1, shape[1:], dtype),
    )
    bias, out = normal(rng, 1, width, dtype), layout.empty(rows, width, dtype)
    states = CPU.pad(left, dtype)
    states[:, 64 + depth :] = 7  # whatever lies past the wanted columns is ignored
    products.affine(states, 64, CPU.pad(right, dtype), CPU.pad(bias, dtype), out)
    assert_close(out[:, :width], left[:, 64:] @ right + bias, dtype)
    assert not out[:, width:].any()


@given(rngs, shapes, dtypes)
def test_dense_affine(rng, shape, dtype):
    rows, depth, width = shape
    left, right = normal(rng, 1, (rows, depth), dtype), normal(rng, 1, (depth, width), dtype)
    bias, out = normal(rng, 1, width, dtype), layout.empty(rows, width, dtype)
    unpadded = layout.read_only(left, dtype)
    products.dense_affine(unpadded, CPU.pad(right, dtype), CPU.pad(bias, dtype), out, width)
    assert_close(out[:, :width], left @ right + bias, dtype)
    assert not out[:, width:].any()


@given(rngs, sizes(140), sizes(140), dtypes)
def test_quadratic_forms(rng, n_rows, width, dtype):
    rows, linear = normal(rng, 1, (n_rows, width), dtype), normal(rng, 1, width, dtype)
    upper = np.triu(normal(rng, 1 / width, (width, width), dtype)).astype(dtype)
    expected = np.einsum("ni,ij,nj->n", rows, upper, rows, dtype=float) - rows @ linear
    assert_close(quadratic_forms(upper.copy(), linear, rows), expected, dtype)


@given(rngs, shapes, densities, dtypes)
def test_add_transposed_product(rng, shape, density, dtype):
    rows, height, width = shape
    left = sparse_normal(rng, (rows, 16 + height), density, dtype)
    right, start = normal(rng, 1, (rows, width), dtype), normal(rng, 1, (height, width), dtype)
    out = CPU.pad(start, dtype)
    products.add_transposed_product(CPU.pad(left, dtype), 16, CPU.pad(right, dtype), out)
    assert_close(out[:, :width], start + left[:, 16:].T @ right, dtype)


@given(rngs, shapes, densities, dtypes)
def test_bits_affine(rng, shape, density, dtype):
    rows, width, depth = shape
    bits = CPU.pad(rng.random((rows, depth)) < density, dtype)
    bits[:, depth:] = 1
    right, bias = normal(rng, 1, (width, depth), dtype), normal(rng, 1, width, dtype)
    out = layout.zeros(rows, 64 + width, dtype)
    products.bits_affine(bits, depth, CPU.pad(right, dtype), CPU.pad(bias, dtype), out, 64)
    assert_close(out[:, 64 : 64 + width], bits[:, :depth] @ right.T + bias, dtype)
    assert not out[:, :64].any()


@given(rngs, sizes(140), sizes(140), dtypes)
def test_row_dots_and_scaling(rng, rows, width, dtype):
    values, vector = normal(rng, 1, (rows, width), dtype), normal(rng, 1, width, dtype)
    matrix, sums, dots = CPU.pad(values, dtype), CPU.pad(vector, dtype), np.ones(rows)
    products.add_row_dots(matrix, sums, dots)
    assert_close(dots, 1 + values @ vector, dtype)
    products.scale_rows(matrix, dots.astype(dtype), matrix, sums)
    assert_close(matrix[:, :width], dots[:, None] * values, dtype)
    assert_close(sums[:width], dots @ values, dtype)


@given(rngs, sizes(140), sizes(140), dtypes)
def test_transposed(rng, rows, width, dtype):
    source = CPU.pad(rng.random((rows, width)), dtype)
    np.testing.assert_array_equal(products.transposed(source), CPU.pad(source.T, dtype))


@kernel
def both_products(bits, words, right, out):
    count = bit_products.pack_rows(bits, bits.shape[1], words[0])
    bit_products.transpose_words(words[0], len(bits), words[1])
    bit_products.add_bit_product(words[0], right[0], out[0], out[0].shape[1])
    bit_products.add_bit_product(words[1], right[1], out[1], out[1].shape[1])
    return count


@given(rngs, st.tuples(sizes(600), sizes(140), sizes(70)), densities, dtypes)
@example(np.random.default_rng(0), (1030, 520, 3), 0.5, np.float32)  # past a table's rows, twice
def test_products_of_bits(rng, shape, density, dtype):
    rows, depth, width = shape
    bits = (rng.random((rows, depth)) < density).view(np.uint8)
    words = bit_products.new_words(rows, depth), bit_products.new_words(depth, rows)
    right, start = (
        [normal(rng, 1, (k, width), dtype) for k in x] for x in ((depth, rows), shape[:2])
    )
    padded, out = (tuple(CPU.pad(each, dtype) for each in x) for x in (right, start))
    assert both_products(bits, words, padded, out) == bits.sum()
    for left, k in (bits, 0), (bits.T, 1):
        assert_close(out[k][:, :width], start[k] + left @ right[k], dtype, 10)
    np.testing.assert_array_equal(CPU.pad(bits, dtype), CPU.pad(bits.astype(dtype), dtype))


@given(rngs, sizes(100), st.sampled_from([0, -1e30, np.inf, np.nan]), dtypes)
def test_magnitudes(rng, size, extreme, dtype):
    values = normal(rng, 1, size, dtype)
    values[rng.integers(size)] = extreme
    np.testing.assert_equal(CPU.sums.magnitudes((values, values[:0])), [abs(values).max(), 0])


@given(rngs, sizes(100), sizes(70), st.sampled_from([0, 0.5, 0.99]), dtypes, st.sampled_from("CF"))
def test_column_ranges(rng, n_rows, width, odd_share, dtype, order):
    values = np.asarray(normal(rng, 1, (n_rows, width), dtype), order=order)
    are_odd = rng.random(values.shape) < odd_share
    values[are_odd] = rng.choice([np.nan, np.inf, -np.inf], are_odd.sum(), p=[0.96, 0.02, 0.02])
    for some in values, values[::2]:
        np.testing.assert_equal(column_ranges(some), [np.fmin.reduce(some), np.fmax.reduce(some)])


@given(rngs, sizes(100), st.sampled_from([0, 1, 0.5, -1e30, 1e-40, np.inf, np.nan]), dtypes)
def test_value_range(rng, size, odd, dtype):
    values = (rng.random((2, size)) < rng.choice([0, 0.5, 1])).astype(dtype)
    values[rng.integers(2), rng.integers(size)] = odd
    expected = values.min(), values.max(), odd in (0, 1)
    np.testing.assert_equal(tuple(value_range(values.T)), expected)
    np.testing.assert_equal(tuple(Range.joined(*map(value_range, values))), expected)
    np.testing.assert_equal(value_range(values[::-1])[:2], expected[:2])


@kernel
def follow_bits(states, rows, matrix, afresh):
    running_products.read_words(states, rows.words)
    running_products.follow(rows, matrix, afresh)
    running_products.write_words(rows.words, states)


@given(rngs, shapes, densities, dtypes)
def test_running_sums_are_right_and_forget_their_path(rng, shape, density, dtype):
    n_rows, depth, width = shape
    right, bias = normal(rng, 1, shape[1:], dtype), normal(rng, 1, width, dtype)
    matrix = running_products.strips(CPU.pad(right, dtype), CPU.pad(bias, dtype))
    moved, direct = (running_products.new_running(n_rows, matrix) for _ in range(2))
    bits = rng.random((n_rows, depth)) < density
    for step, flips in enumerate((0, 0.05, 0.9, 0, 0.1)):
        bits ^= rng.random(bits.shape) < flips
        states = CPU.pad(bits, dtype)
        states[:, depth:] = 1
        follow_bits(states, moved, matrix, step == 0)
        np.testing.assert_array_equal(states, CPU.pad(bits, dtype))
    follow_bits(states, direct, matrix, True)
    np.testing.assert_array_equal(moved.sums, direct.sums)
    # Each term is rounded to the last place of its column's greatest possible sum.
    bounds = 2 * np.finfo(dtype).eps * (abs(right).sum(axis=0) + abs(bias))
    errors = abs(moved.sums[:, :width] - (bits @ right + bias))
    assert (errors <= (bits.sum(axis=1, keepdims=True) + 1) * bounds).all()
