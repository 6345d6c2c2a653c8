import base64

import pytest
from PIL import Image

from lavis_hybridprompt.reports.pictures import LONGEST_SIDE, data_url, downscaled, heat_map, shades

PHOTO = Image.new("RGB", (200, 100), "grey")


def test_heat_lands_on_its_box():
    quarters = [(x, y, x + 0.5, y + 0.5) for y in (0, 0.5) for x in (0, 0.5)]
    heat = heat_map(PHOTO, quarters, [0, 0.7, 0.2, 0.1]).convert("L")
    brightness = [heat.getpixel((x, y)) for y in (25, 75) for x in (50, 150)]
    assert brightness[1] > brightness[2] > brightness[3] > brightness[0]


def test_overlapping_weak_regions_do_not_outshine_a_strong_one():
    heat = heat_map(PHOTO, [(-0.1, 0, 0.4, 1.2)] + [(0.6, 0, 1, 1)] * 9, [0.28] + [0.08] * 9).convert("L")
    assert heat.getpixel((40, 50)) > heat.getpixel((160, 50))


@pytest.mark.filterwarnings("error")
def test_shades_survive_weights_that_are_zero_or_not_numbers():
    assert shades([0, 0]).tolist() == [0, 0]
    assert shades([float("nan"), 0.1, 0.4]).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK"])
def test_the_embedded_photo_is_a_small_copy_without_metadata(mode):
    original = Image.new(mode, (2 * LONGEST_SIDE, LONGEST_SIDE))
    original.info["comment"] = b"patient 17"
    photo = downscaled(original)
    assert photo.size == (LONGEST_SIDE, LONGEST_SIDE // 2)
    assert b"patient" not in base64.b64decode(data_url(photo).partition(",")[2])
    assert (original.width, original.info["comment"]) == (2 * LONGEST_SIDE, b"patient 17")
