"""The steps of an image pipeline, which hotpin.yaml joins. Images pass between them as Python objects."""

import io

from PIL import Image, ImageFilter, ImageOps


def decode(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file)).convert("RGB")


def fit(image: Image.Image, size: int) -> Image.Image:
    return ImageOps.fit(image, (size, size))


def edges(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.FIND_EDGES)


def side_by_side(*images: Image.Image) -> bytes:
    sheet = Image.new("RGB", (sum(image.width for image in images), max(image.height for image in images)))
    left = 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()
