"""Retrieval, steps 4 and 5: the small graph around the starting facts, and the walk over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.reading.edges import Channels, Edges, places
from memory_toolkits.layers.atommem.storage.table import Mask, Rows, Scores

_FRONTIER_BLOCK = 32  # Nodes scored at once. The graph is often full before the frontier ends.


@dataclass(frozen=True)
class LocalGraph:
    rows: Rows  # The nodes, as rows of the store's facts, in order.
    channels: Channels  # From node to node.


def local_graph(
    start: Sequence[int], allowed: Mask, edges: Edges, config: AtomMemConfig
) -> LocalGraph:
    """Grow breadth-first into the `allowed` facts, and keep each node's strongest edges."""
    nodes = set(start)
    for row in _discover(start, np.flatnonzero(allowed), edges, config):
        if len(nodes) >= config.max_nodes:
            break
        nodes.add(row)
    rows = np.array(sorted(nodes), dtype=np.intp)
    keyword, event, turn = edges.between(rows, rows)
    pruned = Channels(
        _pruned(keyword, config.keyword_out_edges),
        _pruned(event, config.event_out_edges),
        _pruned(turn, config.turn_out_edges),
    )
    return LocalGraph(rows, pruned)


def _discover(
    start: Sequence[int], allowed: Rows, edges: Edges, config: AtomMemConfig
) -> Iterator[int]:
    """The facts within reach, in the order in which they are found."""
    seen, frontier = set(start), list(start)
    for hop in range(1, config.hops + 1):
        visiting, frontier = np.array(sorted(frontier), dtype=np.intp), []
        for offset in range(0, len(visiting), _FRONTIER_BLOCK):
            keyword, event, turn = edges.between(visiting[offset:][:_FRONTIER_BLOCK], allowed)
            strength = config.keyword_channel_weight * keyword
            if hop <= config.event_hops:
                strength += config.event_channel_weight * event
            if hop <= config.turn_hops:
                strength += config.turn_channel_weight * turn
            _, neighbours = _strongest(strength, config.max_neighbours)
            for row in allowed[neighbours].tolist():
                if row not in seen:
                    seen.add(row)
                    frontier.append(row)
                    yield row


def _strongest(weights: Scores, count: int) -> tuple[Rows, Rows]:
    """Where each row's `count` largest positive weights are: row by row, best first, then by id."""
    contenders = weights > 0
    crowded = contenders.sum(axis=1) > count
    if count and crowded.any():
        contenders[crowded] = weights[crowded] >= np.sort(weights[crowded])[:, -count, None]
    rows, columns = places(contenders)
    columns = columns[np.lexsort((-weights[rows, columns], rows))]
    rank_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return rows[rank_in_row < count], columns[rank_in_row < count]


def _pruned(weights: Scores, count: int) -> Scores:
    kept = np.zeros_like(weights)
    strongest = _strongest(weights, count)
    kept[strongest] = weights[strongest]
    return kept


_TINY = 1e-9


def restart_shares(scores: Sequence[float], config: AtomMemConfig) -> Scores:
    """How often the walk restarts at each starting fact. The power favours the best few."""
    ranks = np.arange(1, len(scores) + 1)
    strength = np.array(scores) + config.rank_bonus / ranks
    relative = np.maximum(strength / max(strength.max(), _TINY), _TINY)
    shares: Scores = (relative / relative.max()) ** config.restart_power
    return shares / float(shares.sum())


def transitions(channels: Channels, config: AtomMemConfig) -> Scores:
    """The chance of each step. A node's channels share it out, and a dead end's row is zero."""
    shares = config.keyword_channel_weight, config.event_channel_weight, config.turn_channel_weight
    mixed = np.zeros_like(channels.keyword)
    for share, weights in zip(shares, channels, strict=True):
        mixed += share * _normalised(weights)
    return _normalised(mixed)


def walk(steps: Scores, restart: Scores, config: AtomMemConfig) -> Scores:
    """The share of its time that the walk spends at each node."""
    dead_ends = ~steps.any(axis=1)
    back = config.restart_probability
    mass = restart
    for _ in range(config.walk_iterations):
        moved = np.einsum("i,ij->j", mass, steps) + mass[dead_ends].sum() * restart
        previous, mass = mass, back * restart + (1 - back) * moved
        if np.abs(mass - previous).sum() < config.walk_tolerance:
            break
    return mass


def _normalised(weights: Scores) -> Scores:
    totals = weights.sum(axis=1, keepdims=True)
    shares: Scores = weights / np.where(totals > 0, totals, 1.0)
    return shares
