"""A sparse matrix times dense rows on a CPU, arranged for the cache.

The product is bound by fetching rows. Taking the matrix's columns a tile at a time keeps the rows
that are fetched in the second-level cache, and a row's sum stays in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse import csr_array

from mbbench.data.arrays import ranges, stable_order

NARROW, WIDE = 32, 64
"""Dense columns are summed this many at a time."""
_TILE, _SHORTEST_RUN = 1024, 6


def _run_sum(
    _: Any, width: Any, total: Any, following: Any, rows: Any, columns: Any, weights: Any, run: Any
) -> Any:
    """total[:width] += Σ weights[k] · rows[columns[k], :width] for k in the range `run`.

    Numba keeps no array in registers, so this is spelled as one vector of LLVM's.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector, i32 = ir.VectorType(ir.FloatType(), width.literal_value), ir.IntType(32)

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        out, after, dense, index, weight = (
            context.make_array(kind)(context, build, value)
            for kind, value in zip(signature.args[1:6], values[1:6], strict=True)
        )
        start, stop = cgutils.unpack_tuple(build, values[6])
        stride = cgutils.unpack_tuple(build, dense.strides)[0]
        byte = ir.IntType(8).as_pointer()
        prefetch = build.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, i32, i32, i32])
        )
        for offset in range(0, 4 * vector.count, 64):
            line = cgutils.pointer_add(build, after.data, offset, byte)
            build.call(prefetch, [line, i32(1), i32(3), i32(1)])
        place = build.bitcast(out.data, vector.as_pointer())
        sum_ = cgutils.alloca_once_value(build, build.load(place, align=4))
        with cgutils.for_range(build, stop, start=start) as loop:
            column, factor = (build.load(build.gep(a.data, [loop.index])) for a in (index, weight))
            offset = build.mul(build.zext(column, stride.type), stride)
            row = cgutils.pointer_add(build, dense.data, offset, vector.as_pointer())
            first = build.insert_element(vector(None), factor, i32(0))
            spread = build.shuffle_vector(first, first, ir.VectorType(i32, vector.count)(None))
            term = build.fmul(spread, build.load(row, align=4), flags=["contract"])
            build.store(build.fadd(build.load(sum_), term, flags=["contract"]), sum_)
        build.store(build.load(sum_), place, align=4)

    return types.void(width, total, following, rows, columns, weights, run), emit


_add_run: Any = intrinsic(prefer_literal=True)(_run_sum)


@njit(parallel=True, cache=True)
def _add_product(
    totals: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    run_rows: np.ndarray,
    run_starts: np.ndarray,
    parts: np.ndarray,
) -> None:
    width = rows.shape[1]
    for part in prange(len(parts) - 1):
        for first in range(0, width, WIDE):
            dense = rows[:, first:]
            for run in range(parts[part], parts[part + 1]):
                total, following = totals[run_rows[run], first:], totals[run_rows[run + 1], first:]
                entries = run_starts[run], run_starts[run + 1]
                if width - first >= WIDE:
                    _add_run(WIDE, total, following, dense, columns, weights, entries)
                else:
                    _add_run(NARROW, total, following, dense, columns, weights, entries)


class Tiles:
    """The matrix as runs, each of one row within one tile. Threads get equally many entries.

    A row's terms are added in the same order whatever the tiles and threads.
    """

    def __init__(self, matrix: csr_array, threads: int) -> None:
        opens = np.zeros(matrix.nnz, bool)
        opens[matrix.indptr[:-1][np.diff(matrix.indptr) > 0]] = True
        tile = matrix.indices // _TILE
        tiled = opens | (np.diff(tile, prepend=-1) != 0)
        if matrix.has_sorted_indices and matrix.nnz >= _SHORTEST_RUN * tiled.sum():
            opens = tiled
        else:
            tile[:] = 0
        starts = np.flatnonzero(opens)
        lengths = np.diff(starts, append=matrix.nnz)
        row = np.searchsorted(matrix.indptr, starts, side="right") - 1
        part = matrix.indptr[row].astype(np.int64) * threads // matrix.nnz
        order = stable_order(part * (tile.max() + 1) + tile[starts])
        entries = ranges(starts[order], lengths[order])
        self.arrays = (
            matrix.indices[entries].astype(np.int32, copy=False),
            matrix.data[entries].astype(np.float32, copy=False),
            np.append(row[order], 0).astype(np.int32),
            np.r_[0, np.cumsum(lengths[order])],
            np.searchsorted(part, np.arange(threads + 1)),
        )

    def add_product(self, totals: np.ndarray, rows: np.ndarray) -> None:
        """The caller checks the shapes: the kernel checks no bounds."""
        _add_product(totals, rows, *self.arrays)
