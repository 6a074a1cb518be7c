"""Makes the picture of the review page, from real calls: python -m docs.screenshot"""

import tempfile
from pathlib import Path

import pytest
from mcp_types import Implementation

from tests.support.browser import chromium, review_page
from tests.support.client import connect_to
from tests.support.hosts import scratch_user
from tests.support.processes import isolate
from workbench_mcp import Settings, create_server

PLAN = "# Launch plan\n\nThe beta opens on 3 March for 50 teams.\n\n- Load test the export\n"
EDITS = [
    {"old_text": "3 March", "new_text": "10 March"},
    {"old_text": "export\n", "new_text": "export\n- Write the migration guide\n"},
]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        user = scratch_user(patch, Path(scratch).resolve() / "user")
        isolate(patch, user / "workbench")
        _work(user)
        with chromium() as browser, review_page() as ui:
            size = {"width": 1000, "height": 864}
            page = browser.new_page(viewport=size, device_scale_factor=1.5, locale="en-GB")
            page.goto(f"{ui.address}#history")
            page.click("summary:has-text('plan.md')")
            page.wait_for_selector("[open] .line")
            page.mouse.move(0, 0)
            page.screenshot(path=Path(__file__).with_name("review.png"))


def _work(user: Path) -> None:
    notes, downloads = user / "notes", user / "Downloads"
    for folder in (notes, downloads):
        folder.mkdir()
    (notes / "plan.md").write_text(PLAN)
    for number in range(400):
        (downloads / f"invoice-{number:03}.pdf").touch()
    rules = [{"tool": "delete_file", "action": "ask"}]
    server = create_server(Settings(files={"roots": [notes, downloads]}, rules=rules))
    with connect_to(server, client_info=Implementation(name="desktop", version="1")) as host:
        times = {"start": "2027-03-02T10:00", "end": "2027-03-02T11:00"}
        event = host.fields("create_event", title="Design review", **times)["event"]
        host.fields("update_event", event_id=event["id"], start="2027-03-03T14:00")
        step = {"action": "move", "path": str(downloads), "pattern": "*.pdf"}
        host.fields("change_files", steps=[step | {"to": f"{downloads}/Invoices/{{name}}"}])
        host.fields("edit_file", path=str(notes / "plan.md"), edits=EDITS)
        host.failure("delete_file", path=str(notes / "plan.md"))


if __name__ == "__main__":
    main()
