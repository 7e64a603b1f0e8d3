"""Matrix products on a tile, whose entries are vectors of rows."""

from fastem.mixture.sweep.posterior import write_sum
from fastem.simd.buffers import Buffer, triangle, view
from fastem.simd.compiler import helper


@helper
def add_scores(joint: Buffer, x: Buffer, slopes: Buffer, features: tuple, n: int, n_components: int) -> None:
    """joint += x @ slopes over a range of features, four rows at a time so that they share each load."""
    for t in range(0, n, 4):
        for k in range(n_components):
            first, second, third, fourth = joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k]
            for a in range(*features):
                slope = slopes[a, k]
                first += x[t, a] * slope
                second += x[t + 1, a] * slope
                third += x[t + 2, a] * slope
                fourth += x[t + 3, a] * slope
            joint[t, k], joint[t + 1, k], joint[t + 2, k], joint[t + 3, k] = first, second, third, fourth


@helper
def add_products(sums: Buffer, left: Buffer, right: Buffer, n: int, columns: tuple, n_right: int) -> None:
    """sums += left.T @ right, over the n rows of a tile and a range of left's columns."""
    for t in range(0, n - 3, 4):
        for k in range(n_right):
            first, second, third, fourth = right[t, k], right[t + 1, k], right[t + 2, k], right[t + 3, k]
            for a in range(*columns):
                half = left[t, a] * first + left[t + 1, a] * second
                sums[a, k] += half + (left[t + 2, a] * third + left[t + 3, a] * fourth)
    for t in range(n - n % 4, n):
        for k in range(n_right):
            for a in range(*columns):
                sums[a, k] += left[t, a] * right[t, k]


@helper
def add_square_products(
    sums: Buffer, x: Buffer, products: Buffer, right: Buffer, n: int, n_features: int, n_right: int
) -> None:
    """For each pair of features b <= a, a row of sums += (x[:, a] x[:, b]) @ right. `products` is scratch like x."""
    for a in range(n_features):
        for t in range(n):
            for b in range(a + 1):
                products[t, b] = x[t, a] * x[t, b]
        add_products(view(sums, triangle(a + 1) * n_right, n_right), products, right, n, (0, a + 1), n_right)


@helper
def write_sums(out: Buffer, stride: int, lane: int, sums: Buffer, n_rows: int, n_columns: int) -> None:
    """`write_sum` for a matrix, whose rows are `stride` apart among the statistics."""
    for i in range(n_rows):
        for k in range(n_columns):
            write_sum(out, i * stride + k, lane, sums[i * n_columns + k])
