"""Images that every host takes. Runs in a worker process."""

import io
from typing import BinaryIO, NamedTuple

from PIL import Image, ImageOps

from workbench_mcp.documents.kinds import TooLarge

BYTES = 700_000
"""In base64, and with its caption, that is under the 1 MB that Claude Desktop allows a result."""
SIDE_PIXELS = 8_000
"""The most that Anthropic's API takes."""
MEGAPIXELS = 150

_SCALED_SIDE_PIXELS = 2_500  # Providers scale down to less than this anyway.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


class Fitted(NamedTuple):
    data: bytes
    mime_type: str
    note: str = ""


def fit(file: BinaryIO) -> Fitted:
    """The file's own bytes if they fit, and otherwise a smaller copy."""
    size = file.seek(0, io.SEEK_END)
    Image.MAX_IMAGE_PIXELS = None  # Its own check only warns.
    with Image.open(file, formats=_FORMATS) as image:
        if size <= BYTES and max(image.size) <= SIDE_PIXELS:
            file.seek(0)
            mime_type = Image.MIME.get(image.format or "", "").replace("mpo", "jpeg")
            return Fitted(file.read(), mime_type)
        width, height = image.size
        if width * height > MEGAPIXELS * 10**6:
            raise TooLarge(f"it has over {MEGAPIXELS} million pixels")
        is_photo = image.format in {"JPEG", "MPO"}
        ImageOps.exif_transpose(image, in_place=True)  # The copy has no tag that would turn it.
        fitted, (across, down) = encoded(_on_white(image), is_photo=is_photo)
    return fitted._replace(note=f"{width}x{height} pixels, shown as {across}x{down}")


def encoded(image: Image.Image, *, is_photo: bool = False) -> tuple[Fitted, tuple[int, int]]:
    """As PNG where that fits, since it keeps small print sharp. Also gives its size in pixels."""
    # A long screenshot keeps more, or it would become too narrow to read.
    scale = min(1, _SCALED_SIDE_PIXELS / (image.width * image.height) ** 0.5)
    side = min(SIDE_PIXELS, round(max(image.size) * scale))
    kind = "JPEG" if is_photo else "PNG"
    while True:
        image.thumbnail((side, side))
        image.save(data := io.BytesIO(), kind, quality=85, compress_level=3)
        if data.tell() <= BYTES:
            return Fitted(data.getvalue(), f"image/{kind.lower()}"), image.size
        if kind == "JPEG":
            side = int(max(image.size) * 0.95 * (BYTES / data.tell()) ** 0.5)
        kind = "JPEG"


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip to white.
        image = image.point(lambda level: level / 256)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    page = Image.new("RGB", image.size, "white")
    page.paste(clear := image.convert("RGBA"), mask=clear)
    return page
