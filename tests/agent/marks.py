"""Marks for the tests in which a wire format or a graph could make a difference.

A wire format matters to what is sent and parsed, and a graph to which step comes next. Both graphs
reach the model through the same steps, so the two are never multiplied. The default run has one
pair, and the rest are `slow`.
"""

import pytest

WITH_KEYS = ["anthropic", "responses", "completions"]
WIRES = [*WITH_KEYS, "ollama"]


def _each(names, cases):
    quick = {"completions", "own"}
    marked = [
        pytest.param(*case, marks=() if set(case) <= quick else pytest.mark.slow) for case in cases
    ]
    return pytest.mark.parametrize(names, marked)


def _each_graph_and(wires):
    return _each(["wire", "graph"], [*((w, "own") for w in wires), ("completions", "prebuilt")])


every_wire = _each(["wire"], zip(WIRES))
wires_with_keys = _each(["wire"], zip(WITH_KEYS))
both_graphs = _each(["graph"], zip(["own", "prebuilt"]))
every_graph_and_wire = _each_graph_and(WIRES)
every_graph_and_wire_with_keys = _each_graph_and(WITH_KEYS)
