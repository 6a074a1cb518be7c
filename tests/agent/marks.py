"""CI runs every graph on every wire format. The default run has one pair."""

import pytest

WITH_KEYS = ["anthropic", "responses", "completions"]
WIRES = [*WITH_KEYS, "ollama"]


def _each(name, values, quick):
    cases = [pytest.param(v, marks=() if v == quick else pytest.mark.slow) for v in values]
    return pytest.mark.parametrize(name, cases)


every_wire = _each("wire", WIRES, quick="completions")
wires_with_keys = _each("wire", WITH_KEYS, quick="completions")
both_graphs = _each("graph", ["own", "prebuilt"], quick="own")


def every_graph_and_wire(test):
    return both_graphs(every_wire(test))
