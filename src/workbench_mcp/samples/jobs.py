"""The files that the demo and the guides work on: made up, but saved as people really have them."""

import os
from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path

from workbench_mcp.samples.formats import archive, docx, image, pdf

# The day, the description, the category, and the least and the most that it comes to, in cents.
_PAYMENTS = (
    (1, "RENT, FLAT 2", "Housing", -115_000, -115_000),
    (2, "TRAVEL PASS", "Transport", -6_850, -6_850),
    (3, "SUPERMARKET 0412", "Groceries", -11_000, -4_500),
    (5, "ELECTRICITY AND GAS", "Bills", -16_000, -7_000),
    (7, "CAFÉ ON THE SQUARE", "Eating out", -1_900, -400),
    (10, "SUPERMARKET 0412", "Groceries", -11_000, -4_500),
    (12, "BROADBAND", "Bills", -3_499, -3_499),
    (14, "PIZZERIA", "Eating out", -6_500, -2_200),
    (17, "SUPERMARKET 0412", "Groceries", -11_000, -4_500),
    (19, "RAIL TICKETS", "Transport", -9_500, -1_200),
    (21, "BAKERY", "Groceries", -1_400, -300),
    (24, "SUPERMARKET 0412", "Groceries", -11_000, -4_500),
    (25, "SALARY", "Income", 245_000, 245_000),
    (27, "CAFÉ ON THE SQUARE", "Eating out", -1_900, -400),
)

_CARD = """\
Date,Description,Amount
14/12/2026,BOOKSHOP,-23.98
18/12/2026,FLORIST,-35.00
22/12/2026,TOY SHOP,-41.50
30/12/2026,PETROL STATION,pending
"""

_LEASE = (
    """\
TENANCY AGREEMENT (sample)

(1) The landlord lets Flat 2 to the tenant from 1 January 2026.
(2) The rent is 1,150.00 a month, due on the first day of the month.
(3) The deposit is returned within 14 days of the end of the tenancy.""",
    """\
(4) The tenant keeps the flat in good order, and reports any damage.
(5) Either party may end this agreement in writing, with a no-
tice period of 90 days.
(6) The rent is reviewed once a year.""",
)
_BROADBAND = """\
BROADBAND TERMS (sample)

(1) The price is 34.99 a month for the first 24 months.
(2) After that you may cancel with a notice period of 30 days.
(3) The router stays our property."""
_CLEANING = (
    "*Cleaning agreement (sample, draft)*",
    "(1) The flat is cleaned every second Friday, for three hours.",
    "(2) Either side may end this with a *notice* period of *60* days.",
    "(3) Keys are returned on the last visit.",
)
_INSURANCE = "CONTENTS INSURANCE (sample)\n\nYou may cancel with a notice period of 14 days."

_FAR_MONDAY = date(2035, 3, 5)
"""A week that is in nobody's way when it is imported."""

# The title, the day of the week from 0, and the hours, which hold in any zone.
_EVENTS: tuple[tuple[str, int, str, str, *tuple[str, ...]], ...] = (
    ("Stand-up", 0, "0930", "0945", "RRULE:FREQ=WEEKLY;BYDAY=MO,WE,FR;COUNT=3"),
    ("Quarterly planning", 0, "1100", "1530", "LOCATION:Room 2"),
    ("Dentist", 1, "1000", "1100"),
    ("Budget review", 1, "1400", "1530"),
    ("Support duty", 2, "1300", "1700"),
    ("Conference", 3, "", ""),
)


def write_job_samples(folder: Path, monday: date = _FAR_MONDAY) -> None:
    for name, data in (*_bank(), *_contracts(), ("calendar.ics", _calendar(monday))):
        _write(folder / name, data)
    for name, day, data in _downloads():
        _write(file := folder / "Downloads" / name, data)
        saved = datetime.fromisoformat(f"{day}T12:00Z").timestamp()
        os.utime(file, (saved, saved))


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)


def _bank() -> Iterator[tuple[str, bytes]]:
    balance = 182_040
    for month in range(1, 13):
        first, last = (f"{day:02}/{month:02}/2026" for day in (1, monthrange(2026, month)[1]))
        lines = [
            "Account:,Current account (sample)",
            f"Period:,{first} to {last}",
            "",
            "Date,Description,Category,Amount,Balance",
            f"{first},Opening balance,,,{_money(balance)}",
        ]
        for day, description, category, least, most in _PAYMENTS:
            amount = least + (month * 31 + day) ** 3 % (most - least + 1)
            balance += amount
            figures = f"{_money(amount)},{_money(balance)}"
            lines.append(f'{day:02}/{month:02}/2026,"{description}",{category},{figures}')
        lines.append(f"{last},Closing balance,,,{_money(balance)}")
        yield f"bank/2026-{month:02}.csv", "\r\n".join([*lines, ""]).encode("utf-8-sig")
    yield "bank/card.csv", _CARD.encode()


def _money(cents: int) -> str:
    return f'"{cents / 100:,.2f}"'


def _contracts() -> Iterator[tuple[str, bytes]]:
    yield "contracts/lease.pdf", pdf(*_LEASE)
    yield "contracts/broadband.pdf", pdf(_BROADBAND)
    yield "contracts/cleaning.docx", docx(_CLEANING)
    yield "contracts/insurance.pdf", image(_INSURANCE, "PDF", (595, 842))


def _downloads() -> Iterator[tuple[str, str, bytes]]:
    for name, day, title in (
        ("invoice-0317.pdf", "2025-03-17", "Invoice 0317"),
        ("invoice-0317 (1).pdf", "2025-03-19", "Invoice 0317"),
        ("Boarding pass.PDF", "2025-07-04", "Boarding pass"),
        ("document.pdf", "2025-11-21", "Washing machine: manual"),
        ("document (1).pdf", "2026-02-09", "Tax return 2025"),
        ("Résumé final v2.pdf", "2026-05-12", "Curriculum vitae"),
        ("tickets.pdf", "2026-09-26", "Two tickets, row F"),
    ):
        # Uncompressed, so that their sizes are the same with any zlib.
        yield name, day, pdf(f"{title} (sample)", compression=0)
    for number, day in enumerate(("2025-07-06", "2025-07-08", "2026-08-15", "2026-08-16"), 2041):
        yield f"IMG_{number}.JPG", day, image(f"Photo {number}", "JPEG")
    for day in ("2026-03-02", "2026-10-14"):
        yield f"Screenshot {day} at 12.00.00.png", day, image(f"A window on {day}", "PNG")
    yield "fonts.zip", "2025-05-30", archive({"LICENCE.txt": "A sample."})
    yield "Unconfirmed 48213.crdownload", "2026-06-03", bytes(2048)
    yield "packing list.txt", "2026-08-10", b"Passport\nCharger\n"


def _calendar(monday: date) -> bytes:
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//Workbench//Sample//EN"]
    for number, (title, weekday, start, end, *more) in enumerate(_EVENTS):
        day = f"{monday + timedelta(weekday):%Y%m%d}"
        times = [f"DTSTART:{day}T{start}00", f"DTEND:{day}T{end}00"]
        lines += ["BEGIN:VEVENT", f"UID:{number}@sample.invalid", "DTSTAMP:20260101T000000Z"]
        lines += [f"SUMMARY:{title}", *(times if start else [f"DTSTART;VALUE=DATE:{day}"])]
        lines += [*more, "END:VEVENT"]
    return "\r\n".join([*lines, "END:VCALENDAR", ""]).encode()
