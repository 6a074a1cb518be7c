import pytest

WITH_KEYS = ["anthropic", "responses", "completions"]

every_wire = pytest.mark.parametrize("wire", [*WITH_KEYS, "ollama"])
both_graphs = pytest.mark.parametrize("graph", ["own", "prebuilt"])

# CI runs every pair. The default run has each graph once.
_QUICK = {("own", "completions"), ("prebuilt", "anthropic")}
every_graph_and_wire = pytest.mark.parametrize(
    ("graph", "wire"),
    [
        pytest.param(graph, wire, marks=() if (graph, wire) in _QUICK else pytest.mark.slow)
        for graph in ("own", "prebuilt")
        for wire in (*WITH_KEYS, "ollama")
    ],
)
