"""The compiled inner loops of the order search.

A *family* is a node with its parents in every group. The search visits the same families repeatedly, so each
is scored once and cached with the candidate parents that would improve it. A move then costs mostly one bit
test for each position passed, and a few cache look-ups.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

FORBIDDEN, FREE, REQUIRED = 0, 1, 2
CACHE_FULL = -1
UNFITTED_WEIGHT = 1e-30  # marks an edge that is to be fitted and has no weight yet
FAMILY_DTYPE = np.dtype(
    [("key", "i8"), ("value", "f8"), ("first", "i4"), ("parents", "i4"), ("last", "i4")], True
)


class FamilyCache(NamedTuple):
    family_count: np.ndarray  # (1,); index 0 is an unused sentinel
    slots: np.ndarray  # hash table of family indices
    families: np.ndarray  # each has the entries first..last, its parents before its candidates
    bit_sets: np.ndarray  # (families, 2, words): bit sets of its parents and of all its entries
    entry_regions: np.ndarray  # (entries,)
    entry_values: np.ndarray  # (entries, 2, groups): gains and weights
    hash_codes: np.ndarray  # (groups + 1, d): random bits of each edge and node; a key is their XOR


class SearchProblem(NamedTuple):
    covariance: np.ndarray
    parameters: np.ndarray
    constraints: np.ndarray  # [j, i] says whether i -> j is FORBIDDEN, FREE or REQUIRED
    penalty: float
    min_gain_ratio: float
    members: np.ndarray  # this and the following fields are work arrays
    weight: np.ndarray
    gain: np.ndarray
    work: np.ndarray


# The kernels allocate nothing, so reference counting (_nrt), which slows every call, is disabled.
@njit(cache=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _get_or_fit_family(
    fit_family: Any, problem: SearchProblem, cache: FamilyCache, node: int, member_count: int
) -> int:
    """Return the cache index of the family in `problem.weight`, or CACHE_FULL.

    Fit the family if it is not cached, and reset `problem.weight` to zero.
    """
    members, weight, gain = problem.members, problem.weight, problem.gain
    group_count, d = weight.shape
    key = cache.hash_codes[group_count, node]
    for p in range(member_count):
        for k in range(group_count):
            if weight[k, members[p]] != 0:
                key ^= cache.hash_codes[k, members[p]]
    slot = key & (len(cache.slots) - 1)
    while cache.slots[slot] and cache.families[cache.slots[slot]].key != key:
        slot = (slot + 1) & (len(cache.slots) - 1)
    found_index = np.int64(cache.slots[slot])
    if found_index == 0:
        found_index = cache.family_count[0]
        entry = np.int64(cache.families[found_index - 1].last)
        if found_index == len(cache.families) or entry + d > len(cache.entry_regions):
            return CACHE_FULL
        family, bit_sets = cache.families[found_index], cache.bit_sets[found_index]
        constraints = problem.constraints[node]
        family.key, family.first, penalty = key, entry, problem.penalty
        family.value = fit_family(
            problem.covariance,
            problem.parameters,
            constraints,
            penalty,
            node,
            members[:member_count],
            weight,
            gain,
            problem.work,
        )
        for word in range(bit_sets.shape[1]):
            bit_sets[0, word] = bit_sets[1, word] = 0
        net_gain = problem.work[0, 0]
        for i in range(d):
            net_gain[i] = -penalty
        for k in range(group_count):
            for i in range(d):
                net_gain[i] += max(gain[k, i], 0.0)
        for p in range(member_count):
            i = members[p]
            for k in range(group_count):
                if weight[k, i] != 0:
                    cache.entry_regions[entry] = i
                    bit_sets[0, i >> 6] |= 1 << (i & 63)
                    net_gain[i] = 0.0
                    entry += 1
                    break
        family.parents = entry
        for i in range(d):
            cache.entry_regions[entry] = i
            entry += (net_gain[i] > 0) & (constraints[i] != FORBIDDEN)
        for e in range(family.first, entry):
            i = cache.entry_regions[e]
            bit_sets[1, i >> 6] |= 1 << (i & 63)
            for k in range(group_count):
                cache.entry_values[e, 0, k] = 1e30 if constraints[i] == REQUIRED else gain[k, i]
                cache.entry_values[e, 1, k] = weight[k, i]
        family.last = entry
        cache.slots[slot] = found_index
        cache.family_count[0] += 1
    for p in range(member_count):
        for k in range(group_count):
            weight[k, members[p]] = 0.0
    return int(found_index)


@njit(cache=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _optimise_parent_set(
    fit_family: Any,
    problem: SearchProblem,
    cache: FamilyCache,
    positions: np.ndarray,
    node: int,
    family_index: int,
) -> int:
    """Drop the parents that no longer precede `node`, then change parents while the score improves.

    Return the cache index of the resulting family, or CACHE_FULL.
    """
    members, weight, entry_values = problem.members, problem.weight, cache.entry_values
    group_count, potential_gain, improvement = len(weight), problem.work[0, 0], problem.work[0, 1]
    while True:
        family = cache.families[family_index]
        is_valid = True
        for e in range(family.first, family.parents):
            for k in range(group_count):
                is_valid &= (
                    entry_values[e, 1, k] == 0 or positions[k, cache.entry_regions[e]] < positions[k, node]
                )
        max_improvement, entry_count = 0.0, (family.last if is_valid else family.parents) - family.first
        for n in range(entry_count):
            e = family.first + n
            potential_gain[n], current_gain = -problem.penalty, 0.0
            for k in range(group_count):
                potential_gain[n] += max(entry_values[e, 0, k], 0.0) * (
                    positions[k, cache.entry_regions[e]] < positions[k, node]
                )
            if e < family.parents:
                current_gain = -problem.penalty
                for k in range(group_count):
                    current_gain += entry_values[e, 0, k] * (entry_values[e, 1, k] != 0)
            improvement[n] = (max(potential_gain[n], 0.0) - current_gain) * is_valid
            max_improvement = max(max_improvement, improvement[n])
        if is_valid and max_improvement <= 1e-12 * problem.penalty:
            return family_index

        member_count, min_improvement = 0, problem.min_gain_ratio * max_improvement if is_valid else np.inf
        for n in range(entry_count):
            e, is_changed = family.first + n, improvement[n] >= min_improvement
            if e >= family.parents and not is_changed:
                continue
            if is_changed and problem.min_gain_ratio == 1:
                min_improvement = np.inf  # select only one of two tied regions
            i = members[member_count] = cache.entry_regions[e]
            member_count += 1
            for k in range(group_count):
                is_selected = (
                    potential_gain[n] > 0 and entry_values[e, 0, k] > 0
                    if is_changed
                    else entry_values[e, 1, k] != 0
                )
                if is_selected and positions[k, i] < positions[k, node]:
                    weight[k, i] = entry_values[e, 1, k] if entry_values[e, 1, k] != 0 else UNFITTED_WEIGHT
        found_index = _get_or_fit_family(fit_family, problem, cache, node, member_count)
        if found_index == CACHE_FULL:
            return CACHE_FULL
        if is_valid and cache.families[found_index].value >= family.value:
            return family_index
        family_index = found_index


@njit(cache=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
def apply_insertion_moves(
    fit_family: Any,
    problem: SearchProblem,
    cache: FamilyCache,
    initial_weights: np.ndarray,
    order: np.ndarray,
    positions: np.ndarray,
    current_families: np.ndarray,
    moves: np.ndarray,
    max_score_increase: float,
    trial_families: np.ndarray,
    score_changes: np.ndarray,
) -> int:
    """Apply `moves`, rows of (node, group or -1 for all, temperature, uniform draw).

    Return the number applied before the cache filled, or CACHE_FULL if the initial families do not fit in it.

    A node is inserted at a position with probability proportional to exp(-score change / temperature).
    `positions` are stored doubled, so that an odd value puts the moving node between two others.
    """
    group_count, d = order.shape
    families, bit_sets = cache.families, cache.bit_sets
    for node in range(d):
        if current_families[node] <= 0:
            member_count = 0
            for i in range(d):
                problem.members[member_count] = i
                is_parent = False
                for k in range(group_count):
                    problem.weight[k, i] = initial_weights[node, k, i]
                    is_parent |= initial_weights[node, k, i] != 0
                member_count += is_parent
            family_index = _get_or_fit_family(fit_family, problem, cache, node, member_count)
            current_families[node] = (
                CACHE_FULL
                if family_index == CACHE_FULL
                else _optimise_parent_set(fit_family, problem, cache, positions, node, family_index)
            )
            if current_families[node] == CACHE_FULL:
                return CACHE_FULL

    for move_index in range(len(moves)):
        node, group, temperature = int(moves[move_index, 0]), int(moves[move_index, 1]), moves[move_index, 2]
        first, last = (0, group_count) if group < 0 else (group, group + 1)
        node_order = order[first]
        origin = low = high = positions[first, node] // 2
        trial_families[0, origin], score_changes[origin], min_change = current_families[node], 0.0, 0.0
        for step in (-1, 1):
            node_family, others_change, position = current_families[node], 0.0, origin + step
            moves_left = int(step < 0)  # going left, the node loses parents and the others gain a candidate
            while 0 <= position < d and score_changes[position - step] <= max_score_increase:
                other = node_order[position]
                child, parent = (node, other) if moves_left else (other, node)
                if problem.constraints[child, parent] == REQUIRED:
                    break
                for k in range(first, last):
                    positions[k, node] = 2 * position + step
                other_family = current_families[other]
                if bit_sets[node_family, 1 - moves_left, other >> 6] >> (other & 63) & 1:
                    node_family = _optimise_parent_set(
                        fit_family, problem, cache, positions, node, node_family
                    )
                if bit_sets[other_family, moves_left, node >> 6] >> (node & 63) & 1:
                    other_family = _optimise_parent_set(
                        fit_family, problem, cache, positions, other, other_family
                    )
                    others_change += families[other_family].value - families[current_families[other]].value
                if node_family == CACHE_FULL or other_family == CACHE_FULL:
                    return move_index
                trial_families[0, position], trial_families[1, position] = node_family, other_family
                score_changes[position] = (
                    others_change + families[node_family].value - families[current_families[node]].value
                )
                min_change = min(min_change, score_changes[position])
                low, high = min(low, position), max(high, position)
                position += step

        total, previous, relative_probability = 0.0, np.inf, 0.0
        for position in range(low, high + 1):
            if score_changes[position] != previous:
                previous = score_changes[position]
                relative_probability = np.exp(max((min_change - previous) / temperature, -50.0))
            total += relative_probability
            score_changes[position] = total
        target = low
        while score_changes[target] < moves[move_index, 3] * total:
            target += 1
        step = 1 if target > origin else -1
        for position in range(origin, target, step):
            other = node_order[position + step]
            current_families[other] = trial_families[1, position + step]
            for k in range(first, last):
                order[k, position], positions[k, other] = other, 2 * position
        current_families[node] = trial_families[0, target]
        for k in range(first, last):
            order[k, target], positions[k, node] = node, 2 * target
    return len(moves)
