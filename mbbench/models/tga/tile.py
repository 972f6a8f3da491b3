"""For Numba kernels: one tile of a matrix product over scattered rows, summed in registers."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mbbench.training.vectors import Vectors

COLUMNS = 16


def _tile(
    _: Any,
    height: Any,
    c: Any,
    c_rows: Any,
    a: Any,
    a_rows: Any,
    a_terms: Any,
    b: Any,
    b_terms: Any,
    at: Any,
) -> Any:
    """For flat arrays, `at` = (c0, a0, b0, row, term, terms), i < height and j < COLUMNS:

    c[c0 + c_rows[row + i] + j] += Σ a[a0 + a_rows[row + i] + a_terms[k]] · b[b0 + b_terms[k] + j]
    over the `terms` values of k from `term`.
    """
    if not isinstance(height, types.IntegerLiteral):
        return None

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        c, c_rows, a, a_rows, a_terms, b, b_terms = (
            context.make_array(kind)(context, build, value)
            for kind, value in zip(signature.args[1:-1], values[1:-1], strict=True)
        )
        c0, a0, b0, row, term, terms = cgutils.unpack_tuple(build, values[-1])
        vectors = Vectors(build, COLUMNS)
        rows = [build.add(row, row.type(i)) for i in range(height.literal_value)]
        starts = [build.add(a0, vectors.element(a_rows, i)) for i in rows]
        places = [vectors.place(c, build.add(c0, vectors.element(c_rows, i))) for i in rows]
        sums = [vectors.variable() for _ in rows]
        for place in places:
            vectors.prefetch(place)
        with cgutils.for_range(build, build.add(term, terms), start=term) as loop:
            offset, line = (vectors.element(table, loop.index) for table in (a_terms, b_terms))
            right = vectors.load(vectors.place(b, build.add(b0, line)))
            for start, sum_ in zip(starts, sums, strict=True):
                vectors.add(sum_, right, vectors.element(a, build.add(start, offset)))
        for place, sum_ in zip(places, sums, strict=True):
            vectors.add(place, vectors.load(sum_))

    return types.void(
        height, c, c_rows, a, a_rows, a_terms, b, b_terms, types.UniTuple(types.int64, 6)
    ), emit


def _lines(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Start loading array[start : start + count] into the cache."""

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        floats, vectors = context.make_array(array)(context, build, values[0]), Vectors(build, 16)
        ends = values[1], build.add(values[1], values[2]), values[1].type(16)
        with cgutils.for_range_slice(build, *ends) as (index, _):
            vectors.prefetch(vectors.place(floats, index))

    return types.void(array, types.int64, types.int64), emit


def _copy(_: Any, panel: Any, source: Any, first: Any, rows: Any, start: Any, stop: Any) -> Any:
    """Lay source[first + rows[k] :][:COLUMNS] end to end in `panel`, for start ≤ k < stop."""

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        to, of, offsets = (
            context.make_array(signature.args[i])(context, build, values[i]) for i in (0, 1, 3)
        )
        vectors = Vectors(build, COLUMNS)
        with cgutils.for_range(build, values[5], start=values[4]) as loop:
            line = vectors.load(
                vectors.place(of, build.add(values[2], vectors.element(offsets, loop.index)))
            )
            place = build.mul(build.sub(loop.index, values[4]), loop.index.type(COLUMNS))
            build.store(line, vectors.place(to, place), align=4)

    return types.void(panel, source, types.int64, rows, types.int64, types.int64), emit


pack: Any = intrinsic(_copy)
add_tile: Any = intrinsic(prefer_literal=True)(_tile)
fetch: Any = intrinsic(_lines)
