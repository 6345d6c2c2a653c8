"""Printed pages for OCR to read."""

from PIL import Image, ImageDraw, ImageFont

ROWS = [("CORNER BAKERY", ""), ("Date", "14/03/2021"), ("Rye bread", "3.40"), ("Total", "118.90")]
LINES = [" ".join(filter(None, row)) for row in ROWS]


def page(rows=ROWS, letters=20, paper="white", ink="black"):
    """Each row's second part stands far to the right of its first."""
    image = Image.new("RGB", (18 * letters, (2 * len(rows) + 4) * letters), paper)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(letters)
    for place, (label, value) in enumerate(rows):
        top = (2 * place + 2) * letters
        draw.text((letters, top), label, ink, font)
        draw.text((17 * letters, top), value, ink, font, anchor="ra")
    return image
