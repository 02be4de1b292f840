"""The graph and the walk, against a worked example, a plain reading of the method and networkx."""

import math
import random

import networkx
import numpy as np
import pytest

from memory_toolkits.layers.atommem import AtomMemConfig
from memory_toolkits.layers.atommem.reading.edges import Channels, Edges, Links
from memory_toolkits.layers.atommem.reading.graph import (
    local_graph,
    restart_shares,
    transitions,
    walk,
)
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Source
from memory_toolkits.layers.atommem.storage.store import Store

VECTOR = np.ones(1, dtype=np.float32)


def store_of(facts, events):
    store = Store()
    for people, keywords, session, position in facts:
        sources = (Source("", session, position),)
        store.put_fact(Fact(store.new_id("F"), "", sources, "", "", people, keywords), VECTOR)
    for rows in events:
        members = [store.facts.rows[row] for row in rows]
        store.put_event(Event.of(store.new_id("E"), "", (), members), VECTOR)
    return store


def test_the_worked_example():
    config = AtomMemConfig()
    places = [(("dog", "park"), 1, 1), (("dog", "vet"), 1, 2), (("picnic",), 2, 1)]
    places += [(("vet",), 3, 1), (("job",), 4, 1)]
    store = store_of([(("Ada",), *place) for place in places], [(0, 2)])
    edges = Edges(Links(store), ["dog"], config)
    graph = local_graph([0, 4], store.facts.everything(), edges, config)
    restart = np.zeros(5)
    restart[[0, 4]] = restart_shares([0.8, 0.6], config)
    mass = walk(transitions(graph.channels, config), restart, config)
    assert mass == pytest.approx([0.5173, 0.2339, 0.1365, 0.0441, 0.0681], abs=5e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_walk_is_personalised_pagerank(seed):
    chance = np.random.default_rng(seed)
    size = int(chance.integers(2, 40))
    shape = (size, size)
    channels = Channels(*(chance.random(shape) * (chance.random(shape) < 0.05) for _ in range(3)))
    config = AtomMemConfig(walk_iterations=200, walk_tolerance=1e-13)
    restart = np.zeros(size)
    restart[:2] = restart_shares(chance.random(2), config)

    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(range(size))
    for share, weights in zip((0.45, 0.40, 0.15), channels, strict=True):
        for i, j in zip(*np.nonzero(weights), strict=True):
            graph.add_edge(int(i), int(j), weight=share * weights[i, j] / weights[i].sum())
    expected = networkx.pagerank(graph, 0.66, dict(enumerate(restart)), max_iter=500, tol=1e-14)

    steps = transitions(channels, config)
    assert walk(steps, restart, config) == pytest.approx(list(expected.values()), abs=1e-9)
    assert walk(steps, restart, AtomMemConfig()) == pytest.approx(list(expected.values()), abs=1e-3)


def test_restart_shares_survive_scores_that_are_not_positive():
    assert restart_shares([-0.4, -0.5], AtomMemConfig()).sum() == pytest.approx(1)


def plain_weights(facts, events, asked):
    """Each pair's three weights, one pair at a time."""

    def keyword_weight(word):
        holders = sum(word in fact[1] for fact in facts)
        share = holders / len(facts)
        boost = 2.5 * max(0.45, (0.05 / max(share, 0.05)) ** 0.7)
        factor = boost if word in asked else 0.1 / max(share, 0.1)
        return math.log((len(facts) + 1) / (holders + 1)) * factor

    def pair(i, j):
        (people, words, session, place), (others, theirs, their_session, their_place) = (
            facts[i],
            facts[j],
        )
        people, others = ({p.lower() for p in each} - {"user"} for each in (people, others))
        compatible = bool(people & others) or not people or not others
        shared = set(words) & set(theirs)
        both = [event for event in events if i in event and j in event]
        norm = math.sqrt(sum(map(weight.get, words)) * sum(map(weight.get, theirs)) + 1e-8)
        distance = abs(place - their_place)
        near = session == their_session and distance <= 2 and bool(compatible or shared or both)
        return (
            compatible * sum(map(weight.get, shared)) / norm,
            sum((len(event) - 1) ** -1.25 for event in both if len(event) <= 5),
            near * math.exp(-distance / 2),
        )

    weight = {word: keyword_weight(word) for fact in facts for word in fact[1]}
    rows = range(len(facts))
    return np.array([[pair(i, j) if i != j else (0, 0, 0) for j in rows] for i in rows])


def strongest(weights, among, count):
    return sorted((j for j in among if weights[j] > 0), key=lambda j: (-weights[j], j))[:count]


@pytest.mark.parametrize("seed", range(12))
def test_the_matrices_agree_with_a_plain_reading_of_the_method(seed):
    chance = random.Random(seed)
    facts = [
        (
            tuple(chance.sample(["Ada", "ADA", "Ben", "Cy", "user"], chance.randint(0, 2))),
            tuple(chance.sample("abcdefghijklmnopqrstuvwxyz", chance.randint(0, 3))),
            chance.randint(1, 4),
            chance.randint(1, 12),
        )
        for _ in range(50)
    ]
    events = [chance.sample(range(50), chance.randint(2, 7)) for _ in range(12)]
    limits = {"keyword_out_edges": 4, "event_out_edges": 3, "turn_out_edges": 2}
    config = AtomMemConfig(max_event_size=5, max_neighbours=3, max_nodes=14 + seed, **limits)
    edges = Edges(Links(store_of(facts, events)), ["a", "b", "unknown"], config)
    rows = np.arange(50)
    weights = np.stack(edges.between(rows, rows), axis=-1)
    np.testing.assert_allclose(weights, plain_weights(facts, events, "ab"), atol=1e-12)

    start, allowed = [9, 3, 20], rows % 5 > 0
    nodes, frontier = list(start), start
    for turn_share in (0.15, 0):
        strength = 0.45 * weights[..., 0] + 0.4 * weights[..., 1] + turn_share * weights[..., 2]
        found = [j for i in sorted(frontier) for j in strongest(strength[i], rows[allowed], 3)]
        frontier = [j for j in dict.fromkeys(found) if j not in nodes]
        nodes += frontier
    nodes = sorted(nodes[: config.max_nodes])
    graph = local_graph(start, allowed, edges, config)
    assert graph.rows.tolist() == nodes
    for channel, count in enumerate(limits.values()):
        for place, node in enumerate(nodes):
            kept = graph.rows[graph.channels[channel][place] > 0]
            assert kept.tolist() == sorted(strongest(weights[node, :, channel], nodes, count))
