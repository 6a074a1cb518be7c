"""The sample folder: a small support team's notes, config and log."""

import os
import tempfile
from pathlib import Path

_FILES = {
    "README.md": """\
# Sample folder

Everything here is made-up sample data, for trying Workbench. Change it freely: if you delete
this folder, it is made anew.

To work on your own files, start Workbench with `--root DIR`.
""",
    "notes/support-review.md": """\
# Weekly support review (sample)

- Lumen Retail reports that checkout exports time out since the last release.
- The export job gives up too early on large accounts. See logs/export.log.
- TODO: raise the export timeout in config/export.toml, then tell the customer.
""",
    "notes/escalation.md": """\
# Escalation policy (sample)

| Priority | First reply within |
|---|---|
| urgent | 1 hour |
| high | 4 hours |
| normal | 1 working day |
| low | 3 working days |
""",
    "config/export.toml": """\
# Sample settings of the export job
[export]
batch_size = 500
timeout_seconds = 30
retries = 2
""",
    "logs/export.log": """\
02:00:00 INFO  export started, 3 accounts
02:00:04 INFO  account 2: 1,840 orders exported in 4 s
02:00:11 INFO  account 3: 3,215 orders exported in 7 s
02:00:41 ERROR account 1: timeout after 30 s, 14,500 of 21,380 orders exported
02:00:41 INFO  export finished, 1 account failed
""",
    "data/sales.csv": """\
region,month,orders,revenue
North,2026-01,120,8400.00
North,2026-02,135,9450.50
South,2026-01,98,6125.25
South,2026-02,110,7040.00
""",
}


def ensure_sample_folder(path: str) -> None:
    folder = Path(path)
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Built aside and renamed, so that a second server never sees half of it.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for name, text in _FILES.items():
            file = Path(scratch, "files", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        try:
            os.rename(Path(scratch, "files"), folder)
        except OSError:
            if not folder.exists():
                raise
