"""A card names only the skills that have real data behind them."""

import pytest
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.testclient import TestClient

from tests.support.trees import make
from workbench_mcp import Settings
from workbench_mcp.a2a.card import Card
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.workspace import Workspace


@pytest.mark.parametrize(
    ("files", "more", "skills"),
    [
        (None, {}, ["calendar"]),
        (None, {"databases": {"shop": "shop.sqlite"}}, ["sql", "calendar"]),
        ({"notes/a.md": "text"}, {}, ["files", "calendar"]),
        ({"2026/sales.csv": "n\n1\n"}, {"toolsets": ["sql", "github"]}, ["sql"]),
        (None, {"github": {"default_repo": "acme/app"}}, ["calendar", "github"]),
    ],
)
def test_a_skill_that_would_answer_from_samples_is_left_out(root, files, more, skills):
    make(root, files or {})
    workspace = Workspace(Settings(files={"roots": [root] if files else []}, **more))
    card = Card(workspace, Authenticator(workspace.settings, workspace.database))

    shown = TestClient(Starlette(routes=[Route("/", card.serve)])).get("/").json()

    assert [skill["id"] for skill in shown["skills"]] == skills
