"""A real model under Ollama. Its name keeps this file out of every run that does not name it:

WORKBENCH_TEST_OLLAMA_HOST=127.0.0.1:11434 pytest -n0 tests/agent/smoke_ollama.py
"""

import os
import re

import apsw


def test_a_real_model_answers_from_a_tool_and_the_conversation_goes_on(run, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", os.environ["WORKBENCH_TEST_OLLAMA_HOST"])
    monkeypatch.setenv("LLM_MODEL", os.environ.get("WORKBENCH_TEST_OLLAMA_MODEL", ""))
    shop = apsw.Connection(str(tmp_path / "shop.sqlite"))
    shop.execute("CREATE TABLE orders(price INTEGER); INSERT INTO orders VALUES (7000), (319)")
    shop.close()
    flags = ["--provider=ollama", "--toolsets=sql", "--db", tmp_path / "shop.sqlite", "--json"]

    first = run("ask", *flags, "Use run_query to run this SQL: SELECT sum(price) FROM orders")
    assert first.status == 0, first.err
    assert ("run_query", True) in [
        (call["name"], call["ok"]) for call in first.report["tool_calls"]
    ]
    assert "7319" in first.report["answer"].replace(",", "")

    second = run("ask", *flags, "--continue", "Now run this SQL: SELECT min(price) FROM orders")
    assert second.status == 0, second.err
    assert second.report["conversation_id"] == first.report["conversation_id"]
    assert "319" in re.findall(r"\d+", second.report["answer"].replace(",", ""))
