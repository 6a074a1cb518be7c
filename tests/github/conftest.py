import pytest

from tests.support.github import TOKEN, fake_github


@pytest.fixture(autouse=True)
def github(home, monkeypatch):
    """Every server and command of these tests is pointed at this fake."""
    with fake_github() as fake:
        monkeypatch.setenv("GITHUB_API_URL", fake.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
        yield fake
