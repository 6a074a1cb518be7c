"""Made-up data to try the tools on, created when it is first needed."""

import os
import tempfile
from contextlib import closing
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

_SCRIPT = """
CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    industry TEXT NOT NULL,
    country TEXT NOT NULL,
    plan TEXT NOT NULL,
    monthly_fee_usd INTEGER NOT NULL,
    customer_since DATE NOT NULL
);
CREATE TABLE tickets (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    subject TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('open', 'pending', 'closed')),
    priority TEXT NOT NULL CHECK (priority IN ('urgent', 'high', 'normal', 'low')),
    opened_on DATE NOT NULL,
    closed_on DATE
);
INSERT INTO customers VALUES
    (1, 'Lumen Retail', 'retail', 'US', 'enterprise', 4200, '2023-03-14'),
    (2, 'Harborline Freight', 'logistics', 'NL', 'business', 1500, '2023-09-01'),
    (3, 'Quillstone Books', 'publishing', 'GB', 'business', 1200, '2024-01-22'),
    (4, 'Fernhollow Clinics', 'health', 'CA', 'enterprise', 3600, '2024-04-08'),
    (5, 'Copperleaf Roasters', 'food', 'US', 'starter', 190, '2024-11-18'),
    (6, 'Nordlicht Solar', 'energy', 'DE', 'business', 1350, '2025-02-03'),
    (7, 'Tidewater Outfitters', 'retail', 'AU', 'starter', 240, '2025-06-30'),
    (8, 'Kitefield Games', 'software', 'JP', 'starter', 190, '2025-10-13');
INSERT INTO tickets VALUES
    (1, 2, 'Invoice shows the old address', 'closed', 'low', '2026-01-05', '2026-01-07'),
    (2, 4, 'Single sign-on loops after logout', 'closed', 'urgent', '2026-01-08', '2026-01-08'),
    (3, 1, 'Add ten seats for the new stores', 'closed', 'normal', '2026-01-12', '2026-01-13'),
    (4, 3, 'Import skips titles with accents', 'closed', 'high', '2026-01-15', '2026-01-20'),
    (5, 5, 'How to change the billing day', 'closed', 'low', '2026-01-19', '2026-01-19'),
    (6, 6, 'Reports use the wrong time zone', 'closed', 'normal', '2026-01-26', '2026-01-29'),
    (7, 2, 'Webhook is delivered twice', 'closed', 'high', '2026-02-02', '2026-02-05'),
    (8, 4, 'Copy of the audit log for January', 'closed', 'normal', '2026-02-04', '2026-02-06'),
    (9, 1, 'Dashboard is slow on Mondays', 'closed', 'normal', '2026-02-09', '2026-02-16'),
    (10, 7, 'Password reset mail never arrives', 'closed', 'high', '2026-02-11', '2026-02-12'),
    (11, 3, 'Request: a dark theme', 'pending', 'low', '2026-02-13', NULL),
    (12, 2, 'Rate limit reached during the night', 'open', 'high', '2026-02-17', NULL),
    (13, 6, 'VAT number is missing on invoices', 'pending', 'normal', '2026-02-18', NULL),
    (14, 4, 'Role changes take an hour to apply', 'open', 'normal', '2026-02-20', NULL),
    (15, 1, 'Checkout exports time out', 'open', 'urgent', '2026-02-23', NULL),
    (16, 1, 'Nightly export is missing orders', 'open', 'high', '2026-02-24', NULL),
    (17, 5, 'Logo is blurred on receipts', 'open', 'low', '2026-02-24', NULL),
    (18, 2, 'Tracking links open the wrong order', 'open', 'normal', '2026-02-25', NULL),
    (19, 1, 'Alert us when an export fails', 'open', 'normal', '2026-02-26', NULL),
    (20, 7, 'Quote for the business plan', 'pending', 'normal', '2026-02-27', NULL);
"""


def ensure_sample_folder(path: str) -> None:
    """The sample folder: a small support team's notes, config and log."""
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


def ensure_sample_database(path: str) -> None:
    """The sample database: the customers and tickets of the team in the sample folder."""
    file = Path(path)
    if file.exists():
        return
    import sqlite3

    import filelock

    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{file}.lock"):
        if file.exists():
            return
        # Built aside and renamed, so that a second server never sees half of it.
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            built = Path(scratch, file.name)
            with closing(sqlite3.connect(built)) as connection:
                connection.executescript(f"BEGIN; {_SCRIPT} COMMIT;")
            os.rename(built, file)
