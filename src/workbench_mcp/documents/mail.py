"""Mail, as EML or Outlook's MSG: its headers, the names of its attachments, and its body."""

import email.policy
import quopri
import re
from collections.abc import Iterator
from email.message import EmailMessage, Message
from email.utils import format_datetime
from typing import BinaryIO

from workbench_mcp.decoding import detect
from workbench_mcp.documents.kinds import Locked
from workbench_mcp.text import one_line

_HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_PADDED_BREAK = re.compile(rb"=[ \t]+(?=\r?\n)")
_RTF_BODY, _SHOWN_TO, _SHOWN_CC, _SHOWN_BCC = 0x1009, 0x0E04, 0x0E03, 0x0E02  # [MS-OXPROPS]
_ATTACHMENT_NAMES = (0x3707, 0x3001, 0x3704)
"""Its file name, the subject of an attached message, and a file name of DOS."""


def read_eml(data: bytes) -> str:
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    data = data if b"\n" in data else data.replace(b"\r", b"\n")  # As old Macs ended lines.
    return "\n".join(_message(email.message_from_bytes(data, policy=email.policy.default)))


def read_msg(file: BinaryIO) -> str:
    from oxmsg import Message as OutlookMessage

    file.seek(0)
    message = OutlookMessage.load(file)
    properties = message.properties
    if message.message_class.upper() == "IPM.NOTE.SMIME":
        raise Locked("it is locked by encryption")
    addresses = {each.name: each.email_address for each in message.recipients}

    def recipients(shown: int) -> str:
        names = map(str.strip, (properties.str_prop_value(shown) or "").strip("\0").split(";"))
        return ", ".join(_mailbox(name, addresses.get(name)) for name in names if name)

    sent = {name.title(): value for name, value in message.message_headers.items()}
    headers = {
        "From": message.sender,
        "To": sent.get("To") or recipients(_SHOWN_TO),
        "Cc": sent.get("Cc") or recipients(_SHOWN_CC),
        "Bcc": recipients(_SHOWN_BCC),
        "Date": format_datetime(message.sent_date) if message.sent_date else sent.get("Date"),
        "Subject": message.subject,
    }
    if not any(headers[name] for name in ("To", "Cc", "Bcc")):
        headers["To"] = ", ".join(_mailbox(*pair) for pair in addresses.items())
    lines = [f"{name}: {_decoded(value)}" for name, value in headers.items() if value]
    for attachment in message.attachments:
        names = filter(None, map(attachment.properties.str_prop_value, _ATTACHMENT_NAMES))
        lines.append(f"Attachment: {one_line(next(names, '(unnamed)'))}")
    if message.html_body:
        body = _from_html(message.html_body)
    elif message.body or not (packed := properties.binary_prop_value(_RTF_BODY)):
        body = message.body or ""
    else:
        from compressed_rtf import decompress

        from workbench_mcp.documents import convert, rtf

        body = convert.text_of(rtf.read(decompress(packed)))
    return "\n".join([*lines, "", body]).replace("\0", "")


def _message(message: EmailMessage) -> Iterator[str]:
    for name in _HEADERS:
        values = (value for key, value in message.raw_items() if key.title() == name)
        yield from (f"{name}: {_decoded(value)}" for value in values)
    parts = list(_leaves(message))
    for part in parts:
        if not _is_body(part):
            yield f"Attachment: {part.get_filename() or f'({part.get_content_type()})'}"
    yield ""
    for part in parts:
        if part.get_content_type() in _SEALED:
            yield "[locked: the body is encrypted or sealed]"
        elif part.get_content_type() == "message/rfc822":
            yield "[attached message]"
            yield from _message(part.get_content())
        elif _is_body(part):
            yield _body(part)


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    """Of alternatives, the one that a mail program shows: the last that it understands."""
    if part.get_content_maintype() != "multipart" or part.get_content_type() in _SEALED:
        yield part
        return
    branches = [list(_leaves(each)) for each in part.iter_parts() if isinstance(each, EmailMessage)]
    if part.get_content_subtype() == "alternative":
        bodies = [leaves for leaves in branches if any(map(_has_body, leaves))]
        branches = [leaves for leaves in branches if leaves not in bodies[:-1]]
    for leaves in branches:
        yield from leaves


def _is_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in {"text/plain", "text/html"}
    return is_text and not part.is_attachment() and not part.get_filename()


def _has_body(part: EmailMessage) -> bool:
    return _is_body(part) and bool(str(part.get_payload()).strip())


def _body(part: Message) -> str:
    data = _content(part)
    charset = part.get_content_charset("us-ascii")
    if charset in {"us-ascii", "iso-8859-1"}:  # What senders write when they do not know.
        charset = detect(data, ("utf-8", "cp1252")).encoding or "utf-8"
    try:
        text = data.decode(charset, "replace")
    except LookupError:
        text = data.decode(errors="replace")
    if part.get_content_subtype() == "html":
        return _from_html(text)
    if str(part.get_param("delsp")).lower() == "yes":  # RFC 3676: such a break is within a word.
        text = re.sub(r" \r?\n", "", text)
    return text


def _content(part: Message) -> bytes:
    """Relays may pad lines, and the library then misses an encoding's name or a soft break."""
    encoding = str(part.get("Content-Transfer-Encoding", "")).strip().lower()
    del part["Content-Transfer-Encoding"]
    if encoding in {"base64", "uuencode", "x-uuencode"}:
        part["Content-Transfer-Encoding"] = encoding
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    if encoding == "quoted-printable":
        return quopri.decodestring(_PADDED_BREAK.sub(b"=", data))
    return data


def _from_html(source: str) -> str:
    from workbench_mcp.documents.hypertext import read_html

    return read_html(source)


def _mailbox(name: str, address: str | None) -> str:
    return f"{name} <{address}>" if address and address != name else name


def _decoded(header: str) -> str:
    """As free text, since the parser of addresses raises on many that are really sent."""
    return one_line(email.policy.default.header_factory("Subject", one_line(header)))
