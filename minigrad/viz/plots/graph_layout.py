"""Layered layout of a directed acyclic graph (Sugiyama's method): nodes in ranks, ordered so that few edges cross."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

SWEEPS = 6


class GraphLayout(NamedTuple):
    """A point is its rank, and where it stands across that rank."""

    nodes: list[tuple[int, float]]
    edges: list[list[tuple[int, float]]]  # each one's points, from its source through the ranks between to its target


def rank_nodes(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each node as late as it can be, so that an input stands next to its first use. Edges go from low to high."""
    before_end = [0] * count
    for source, target in sorted(edges, key=lambda edge: -edge[1]):
        before_end[source] = max(before_end[source], before_end[target] + 1)
    return [max(before_end) - distance for distance in before_end]


def lay_out(sizes: Sequence[float], edges: Sequence[tuple[int, int]], gap: float) -> GraphLayout:
    """`sizes` are the nodes' extents across a rank. Where it costs nothing, a node's inputs keep their edges' order."""
    ranks, sizes, chains = rank_nodes(len(sizes), edges), list(sizes), []
    count = len(sizes)
    for source, target in edges:  # an edge that passes ranks gets a point in each, so that no node stands in its way
        between = range(ranks[source] + 1, ranks[target])
        chains.append([source, *range(len(ranks), len(ranks) + len(between)), target])
        ranks += between
        sizes += [0.0] * len(between)
    inputs: list[list[int]] = [[] for _ in ranks]
    uses: list[list[int]] = [[] for _ in ranks]
    for source, target in (link for chain in chains for link in pairwise(chain)):
        inputs[target].append(source)
        uses[source].append(target)

    rows = [[node for node in range(count) if ranks[node] == max(ranks)]]
    while row := list(dict.fromkeys(source for node in rows[0] for source in inputs[node])):
        rows.insert(0, row)
    across = [0.0] * len(ranks)
    for sweep in range(2 * SWEEPS + 1):
        forward = sweep % 2 == 1
        for row in rows if forward else reversed(rows):
            neighbours = {node: (inputs if forward else uses)[node] for node in row}
            targets = {
                n: sum(across[m] for m in near) / len(near) if near else across[n] for n, near in neighbours.items()
            }
            if not forward:
                row.sort(key=targets.__getitem__)
            spaced = _spaced([targets[node] for node in row], [sizes[node] + gap for node in row])
            for node, place in zip(row, spaced, strict=True):
                across[node] = place
    points = list(zip(ranks, across, strict=True))
    return GraphLayout(points[:count], [[points[node] for node in chain] for chain in chains])


def _spaced(targets: list[float], sizes: list[float]) -> list[float]:
    """The places nearest to the targets, in order and without overlap: neighbours that collide move as one."""
    packed = [sum(sizes[:i]) + size / 2 for i, size in enumerate(sizes)]
    blocks: list[tuple[float, int]] = []  # the sum of their members' desired shifts, and their number
    for target, place in zip(targets, packed, strict=True):
        total, members = target - place, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / members:
            earlier = blocks.pop()
            total, members = total + earlier[0], members + earlier[1]
        blocks.append((total, members))
    shifts = [total / members for total, members in blocks for _ in range(members)]
    return [place + shift for place, shift in zip(packed, shifts, strict=True)]
