import pytest

from tests.support.scripted_model import KEY


@pytest.mark.parametrize(
    ("set_up", "flags", "path"),
    [
        (["anthropic", "openai", "ollama"], [], "/v1/messages"),
        (["openai", "ollama"], [], "/v1/chat/completions"),
        (["ollama"], [], "/api/chat"),
        (["anthropic", "openai", "ollama"], ["--provider=ollama"], "/api/chat"),
    ],
)
def test_the_provider_is_the_one_named_or_else_the_first_set_up(
    unused_model, ask, monkeypatch, set_up, flags, path
):
    for provider in set_up:
        for name, value in unused_model.environment(provider).items():
            monkeypatch.setenv(name, value)
    unused_model.will("Hello.")
    assert ask("Hi", *flags).out == "Hello.\n"
    assert unused_model.paths[-1] == path


def test_keys_and_addresses_may_come_from_the_env_file(unused_model, ask, home, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "LLM_MODEL"):
        monkeypatch.delenv(name)
    lines = f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={unused_model.url}\nLLM_MODEL=mine\n"
    (home / ".env").write_text(lines)
    unused_model.will(lambda seen: seen.body["model"])
    assert ask("Which?").out == "mine\n"


@pytest.mark.parametrize("wire", ["ollama"])
def test_ollama_uses_the_first_local_model_that_can_call_tools(model, ask, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", model.url.removeprefix("http://"))
    model.installed = {"embed": ["embedding"], "big:cloud": ["tools"], "able": ["tools"]}
    model.will(lambda seen: f"{seen.body['model']} {seen.body['options']['num_ctx']}")
    assert ask("Which?").out == "able 32768\n"


@pytest.mark.parametrize("wire", ["ollama"])
@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ([], 2, "Ollama has no model that can call tools"),
        (["--model=plain"], 1, "plain cannot call tools"),
        (["--model=absent"], 1, "ollama pull"),
    ],
)
def test_an_unfit_ollama_model_is_one_line(model, ask, flags, status, words):
    model.installed = {"plain": ["completion"]}
    done = ask("Hi", *flags)
    assert (done.status, done.err.count("\n")) == (status, 1)
    assert words in done.err


@pytest.mark.parametrize(
    ("variables", "flags", "status", "words"),
    [
        ({}, [], 2, "No model is set up. Set ANTHROPIC_API_KEY"),
        ({}, ["--provider=ollama"], 1, "Ollama cannot be reached. Start it with `ollama serve`"),
        ({}, ["--provider=openai"], 2, "Set OPENAI_API_KEY"),
        ({"ANTHROPIC_API_KEY": "sk-…"}, [], 2, "ANTHROPIC_API_KEY has a character"),
        ({"OLLAMA_HOST": "127.0.0.1:port"}, [], 2, "OLLAMA_HOST must be like"),
        ({"OPENAI_BASE_URL": "{dead}"}, [], 1, "cannot be reached"),
    ],
)
def test_a_missing_model_is_one_line_that_says_how_to_get_one(
    ask, monkeypatch, dead_url, variables, flags, status, words
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(dead=dead_url))
    done = ask("Hi", *flags)
    assert (done.status, done.err.count("\n")) == (status, 1)
    assert words in done.err
