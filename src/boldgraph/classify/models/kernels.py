"""SARN's two layers, forward and backward, compiled for the CPU. `layers.py` has torch equivalents.

The graphs of eight subjects share their neighbour lists, so they are processed together, one in each
lane of a SIMD register. numba vectorises only long inner loops, so the first half of this file gives it two
vector types: `lanes`, a number for each subject, and a `tile`, an embedding for each. They stay in this
file because numba's cache does not detect changes in other files.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
WIDTH = 8
# The rows of a spatial layer's vectors, and of the recurrent layer's matrices and biases.
TARGET, SOURCE = range(2)
QUERY, KEY, VALUE, FORGET, UPDATE, STATE_KEY, STATE_VALUE, FORGET_CONTEXT, UPDATE_CONTEXT = range(9)
FORGET_BIAS, UPDATE_BIAS = range(2)

type Array = np.ndarray
type Vector = Any  # lanes or a tile, inside a kernel


class _FloatVector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"floats{count}")


@register_model(_FloatVector)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _FloatVector) -> None:
        super().__init__(manager, value_type, ir.VectorType(ir.FloatType(), value_type.count))


_LANES, _TILE = _FloatVector(LANES), _FloatVector(WIDTH * LANES)
_FMA_FLAGS = ["contract"]


def _emit_shuffle(builder: Any, vector: Any, positions: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(positions))(positions))


def _emit_broadcast(builder: Any, vector: Any, count: int) -> Any:
    return _emit_shuffle(builder, vector, [position % vector.type.count for position in range(count)])


def _emit_channel_sum(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) >= LANES:
        low, high = (_emit_shuffle(builder, vector, list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(low, high, flags=_FMA_FLAGS)
    return vector


def _emit_channel_broadcast(builder: Any, vector: Any, channel: int) -> Any:
    return _emit_shuffle(builder, vector, [channel * LANES + lane for lane in range(LANES)] * WIDTH)


def _emit_pointer(
    context: Any, builder: Any, signature: Any, args: Any, value_type: _FloatVector, offset: int = 0
) -> Any:
    """Emit a pointer to the vector at `args[0][args[1]]`, advanced by `offset` vectors."""
    array_type, index_type = signature.args[:2]
    index = cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, *pair, types.intp) for pair in zip(index, index_type, strict=True)]
    index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))
    array = context.make_array(array_type)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    first = builder.gep(first, [cgutils.intp_t(offset * value_type.count)])
    return builder.bitcast(first, context.get_value_type(value_type).as_pointer())


def _register_operator(function: Callable[..., Any], emit_code: Callable[..., Any]) -> None:
    """Register the binary `function` for vectors, broadcasting scalars to lanes and lanes to tiles."""

    def infer_type(left: Any, right: Any) -> _FloatVector | None:
        vectors = [value_type for value_type in (left, right) if isinstance(value_type, _FloatVector)]
        return max(vectors, key=lambda value_type: value_type.count, default=None)

    def lower_operator(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def broadcast_operand(value: Any, value_type: Any) -> Any:
            if not isinstance(value_type, _FloatVector):
                number = context.cast(builder, value, value_type, types.float32)
                value = builder.insert_element(
                    ir.VectorType(number.type, 1)(None), number, cgutils.int32_t(0)
                )
            return _emit_broadcast(builder, value, signature.return_type.count)

        return emit_code(builder, *map(broadcast_operand, args, signature.args, strict=False))

    type_callable(function)(lambda context: infer_type)
    for value_types in (
        (_FloatVector, _FloatVector),
        (_FloatVector, types.Number),
        (types.Number, _FloatVector),
    ):
        lower_builtin(function, *value_types)(lower_operator)


def _select_max(left: Vector, right: Vector) -> Vector:
    """Return the elementwise maximum. It is implemented only inside kernels."""


_register_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FMA_FLAGS))
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FMA_FLAGS))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FMA_FLAGS))
_register_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_register_operator(_select_max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _make_loader(value_type: _FloatVector) -> Any:
    def load_vector(typing, array, index):  # type: ignore[no-untyped-def]
        return value_type(array, index), lambda *call: call[1].load(_emit_pointer(*call, value_type), align=4)

    return intrinsic(load_vector)


_load_lanes, _load_tile = _make_loader(_LANES), _make_loader(_TILE)


@intrinsic
def _store_vector(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, signature, args, vector), align=4)

    return types.void(array, index, vector), emit_code


@intrinsic
def _add_vector(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = _emit_pointer(context, builder, signature, args, vector)
        builder.store(builder.fadd(builder.load(target, align=4), args[2], flags=_FMA_FLAGS), target, align=4)

    return types.void(array, index, vector), emit_code


@intrinsic
def _sum_channels(typing: Any, tile: Any) -> Any:
    """Sum `tile` over its channels."""
    return _LANES(tile), lambda context, builder, signature, args: _emit_channel_sum(builder, args[0])


@intrinsic
def _multiply_matrix(typing: Any, matrices: Any, index: Any, tile: Any) -> Any:
    """Return x W for x = `tile`, where `matrices[index]` has a tile for each row of W."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = (
            builder.load(_emit_pointer(context, builder, signature, args, _TILE, c), align=4)
            for c in range(WIDTH)
        )
        terms = (
            builder.fmul(row, _emit_channel_broadcast(builder, args[2], c), flags=_FMA_FLAGS)
            for c, row in enumerate(rows)
        )
        return reduce(partial(builder.fadd, flags=_FMA_FLAGS), terms)

    return _TILE(matrices, index, tile), emit_code


@intrinsic
def _add_outer_product(typing: Any, matrices: Any, index: Any, tile: Any, gradient: Any) -> Any:
    """Add x'g to `matrices[index]`: the gradient of W in x W, for each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for c in range(WIDTH):
            row = _emit_pointer(context, builder, signature, args, _TILE, c)
            term = builder.fmul(args[3], _emit_channel_broadcast(builder, args[2], c), flags=_FMA_FLAGS)
            builder.store(builder.fadd(builder.load(row, align=4), term, flags=_FMA_FLAGS), row, align=4)

    return types.void(matrices, index, tile, gradient), emit_code


# The kernels allocate nothing, so they run without reference counts.
_kernel = njit(cache=True, error_model="numpy", _nrt=False)
_inline = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


@_inline
def _clip_symmetric(x: Vector, limit: float) -> Vector:
    return 0 - _select_max(0 - _select_max(x, -limit), -limit)


@_inline
def _compute_tanh(x: Vector) -> Vector:
    """Approximate tanh within 1e-4 by Lambert's continued fraction, which reaches 1 at the clip limit."""
    x = _clip_symmetric(x, 4.97)
    s = x * x
    return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))


@_inline
def _compute_unit_exp(x: Vector) -> Vector:
    """Approximate exp on [-1, 1] within 4e-6 by its Taylor series."""
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    return 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))


@_inline
def _compute_negative_exp(x: Vector) -> Vector:
    """Approximate exp(min(x, 0)) as the sixteenth power of exp(x / 16)."""
    power = _compute_unit_exp(_select_max(_select_max(0 - x, 0) * (-1 / 16), -1))
    for _ in range(4):
        power = power * power
    return power


@_kernel
def run_spatial_layer(
    h: Array, matrices: Array, vectors: Array, slope: Array, edges: Array, neighbours: Array,
    is_gat: bool, skip_weight: float, gain: float, out: Array, tiles: Array, lanes: Array, pairs: Array,
    backward: bool, d_out: Array, d_matrix: Array, d_vectors: Array, d_slope: Array,
) -> None:  # fmt: skip
    """Run one spatial attention layer (GAT's if `is_gat`). With `backward`, `out` receives dL/dh.

    Recomputing the attention is cheaper than storing it. `tiles` (2, regions), `lanes` (4, regions) and
    `pairs` (2, neighbours) are scratch. `matrices[fit]` holds W and its transpose.
    """
    fit_count, graph_count, region_count = h.shape[:3]
    neighbour_count = neighbours.shape[2]
    for f in range(fit_count):
        target, source, s = _load_tile(vectors, (f, TARGET)), _load_tile(vectors, (f, SOURCE)), slope[f]
        zero_tile, zero_lanes = target * 0, _sum_channels(target) * 0
        for g in range(graph_count):
            for i in range(region_count):
                v = _multiply_matrix(matrices, (f, 0), _load_tile(h, (f, g, i)))
                _store_vector(tiles, (0, i), v)
                _store_vector(tiles, (1, i), zero_tile)
                _store_vector(lanes, (0, i), _sum_channels(v * target))
                _store_vector(lanes, (1, i), _sum_channels(v * source))
                _store_vector(lanes, (3, i), zero_lanes)
            for i in range(region_count):
                mean, normalizer, max_logit = zero_tile, zero_lanes, zero_lanes - np.inf
                for k in range(neighbour_count):
                    j = neighbours[f, i, k]
                    t = (
                        _load_lanes(lanes, (0, i))
                        + _load_lanes(lanes, (1, j))
                        + s * _load_lanes(edges, (f, g, i, k))
                    )
                    t = _select_max(t, 0.2 * t) if is_gat else _compute_tanh(t)
                    max_logit = _select_max(max_logit, t)
                    _store_vector(pairs, (0, k), t)
                for k in range(neighbour_count):
                    t = _load_lanes(pairs, (0, k))
                    weight = _compute_negative_exp(t - max_logit) if is_gat else _compute_unit_exp(t)
                    _store_vector(pairs, (1, k), weight)
                    mean, normalizer = (
                        mean + weight * _load_tile(tiles, (0, neighbours[f, i, k])),
                        normalizer + weight,
                    )
                mean = mean * (1 / normalizer)
                d_elu = _compute_negative_exp(mean)
                if not backward:
                    _store_vector(
                        out,
                        (f, g, i),
                        skip_weight * _load_tile(h, (f, g, i)) + gain * (_select_max(mean, 0) + d_elu - 1),
                    )
                    continue
                d_sum = _load_tile(d_out, (f, g, i)) * d_elu * (gain / normalizer)
                baseline, d_target, d_s = _sum_channels(d_sum * mean), zero_lanes, zero_lanes
                for k in range(neighbour_count):
                    j, t, weight = neighbours[f, i, k], _load_lanes(pairs, (0, k)), _load_lanes(pairs, (1, k))
                    # The derivative of LeakyReLU is a step function.
                    d_t = _select_max(0.2, _clip_symmetric(t * 1e30, 1)) if is_gat else 1 - t * t
                    d_logit = weight * (_sum_channels(d_sum * _load_tile(tiles, (0, j))) - baseline) * d_t
                    d_target, d_s = d_target + d_logit, d_s + d_logit * _load_lanes(edges, (f, g, i, k))
                    _add_vector(lanes, (3, j), d_logit)
                    _add_vector(tiles, (1, j), weight * d_sum)
                _store_vector(lanes, (2, i), d_target)
                _add_vector(d_slope, (f,), d_s)
            for i in range(region_count if backward else 0):
                v, d_target, d_source = (
                    _load_tile(tiles, (0, i)),
                    _load_lanes(lanes, (2, i)),
                    _load_lanes(lanes, (3, i)),
                )
                d_v = _load_tile(tiles, (1, i)) + d_target * target + d_source * source
                _add_vector(d_vectors, (f, TARGET), d_target * v)
                _add_vector(d_vectors, (f, SOURCE), d_source * v)
                _add_outer_product(d_matrix, (f,), _load_tile(h, (f, g, i)), d_v)
                _store_vector(
                    out,
                    (f, g, i),
                    skip_weight * _load_tile(d_out, (f, g, i)) + _multiply_matrix(matrices, (f, 1), d_v),
                )


@_kernel
def run_recurrent_layer(
    y: Array, w: Array, w_t: Array, biases: Array, states: Array,
    backward: bool, d_states: Array, d_y: Array, d_w: Array, d_biases: Array,
) -> None:  # fmt: skip
    """Run the recurrent layer on (fits, windows, nodes). With `backward`, `d_states` is overwritten.

    `w_t` holds the transposes of the matrices `w`. The two past states share their projections, so
    the query is projected back once and their values are mixed first.
    """
    fit_count, window_count, node_count = y.shape[:3]
    scale = WIDTH**-0.5
    for f in range(fit_count):
        zero_tile = _load_tile(biases, (f, 0)) * 0
        for step in range(window_count):
            t = window_count - 1 - step if backward else step
            for i in range(node_count):
                x = _load_tile(y, (f, t, i))
                previous = _load_tile(states, (f, t - 1, i)) if t > 0 else zero_tile
                second_previous = _load_tile(states, (f, t - 2, i)) if t > 1 else zero_tile
                query, key, value = (
                    _multiply_matrix(w, (f, QUERY), x),
                    _multiply_matrix(w, (f, KEY), x),
                    _multiply_matrix(w, (f, VALUE), x),
                )
                state_query = _multiply_matrix(w_t, (f, STATE_KEY), query)
                s0, s1, s2 = (
                    _sum_channels(query * key),
                    _sum_channels(state_query * previous),
                    _sum_channels(state_query * second_previous),
                )
                max_logit = _select_max(s0, _select_max(s1, s2))
                a0 = _compute_negative_exp((s0 - max_logit) * scale)
                a1 = _compute_negative_exp((s1 - max_logit) * scale)
                a2 = _compute_negative_exp((s2 - max_logit) * scale)
                inverse_sum = 1 / (a0 + a1 + a2)
                a0, a1, a2 = a0 * inverse_sum, a1 * inverse_sum, a2 * inverse_sum
                past = a1 * previous + a2 * second_previous
                context = a0 * value + _multiply_matrix(w, (f, STATE_VALUE), past)
                forget = _multiply_matrix(w, (f, FORGET), x) + _multiply_matrix(
                    w, (f, FORGET_CONTEXT), context
                )
                forget = 0.5 + 0.5 * _compute_tanh(0.5 * (forget + _load_tile(biases, (f, FORGET_BIAS))))
                update = _multiply_matrix(w, (f, UPDATE), x) + _multiply_matrix(
                    w, (f, UPDATE_CONTEXT), context
                )
                update = _compute_tanh(update + _load_tile(biases, (f, UPDATE_BIAS)))
                if not backward:
                    _store_vector(states, (f, t, i), update + forget * (previous - update))
                    continue

                d_state = _load_tile(d_states, (f, t, i))
                d_forget = d_state * (previous - update) * forget * (1 - forget)
                d_update = d_state * (1 - forget) * (1 - update * update)
                d_context = _multiply_matrix(w_t, (f, FORGET_CONTEXT), d_forget)
                d_context = d_context + _multiply_matrix(w_t, (f, UPDATE_CONTEXT), d_update)
                d_past = _multiply_matrix(w_t, (f, STATE_VALUE), d_context)
                e0, e1, e2 = (
                    _sum_channels(d_context * value),
                    _sum_channels(d_past * previous),
                    _sum_channels(d_past * second_previous),
                )
                mean = a0 * e0 + a1 * e1 + a2 * e2
                d0, d1, d2 = a0 * (e0 - mean) * scale, a1 * (e1 - mean) * scale, a2 * (e2 - mean) * scale
                d_state_query = d1 * previous + d2 * second_previous
                d_query = d0 * key + _multiply_matrix(w, (f, STATE_KEY), d_state_query)
                _store_vector(d_y, (f, t, i), zero_tile)
                for m, gradient in enumerate((d_query, d0 * query, a0 * d_context, d_forget, d_update)):
                    _add_outer_product(d_w, (f, m), x, gradient)
                    _add_vector(d_y, (f, t, i), _multiply_matrix(w_t, (f, m), gradient))
                _add_outer_product(d_w, (f, STATE_KEY), d_state_query, query)
                _add_outer_product(d_w, (f, STATE_VALUE), past, d_context)
                _add_outer_product(d_w, (f, FORGET_CONTEXT), context, d_forget)
                _add_outer_product(d_w, (f, UPDATE_CONTEXT), context, d_update)
                _add_vector(d_biases, (f, FORGET_BIAS), d_forget)
                _add_vector(d_biases, (f, UPDATE_BIAS), d_update)
                if t > 0:
                    _add_vector(d_states, (f, t - 1, i), d_state * forget + a1 * d_past + d1 * state_query)
                if t > 1:
                    _add_vector(d_states, (f, t - 2, i), a2 * d_past + d2 * state_query)
