import hashlib
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile

from lavis_hybridprompt.data.images import check_images, load_image
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8))


def save(image, path, **options):
    image.save(path, **options)
    return path


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    return path


def write_16_bit_colour_png(path, width, height, pixels):
    """Pillow cannot write these."""
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(pixels), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def records(*paths):
    return [Record(row, str(path), "What?", source="q.csv", row=row) for row, path in enumerate(paths, 2)]


@pytest.fixture(autouse=True)
def tolerant_as_lavis_leaves_pillow(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)


@pytest.mark.parametrize(
    "name",
    ["1.png", "L.png", "LA.png", "P.png", "P.gif", "RGBA.png", "CMYK.jpg", "CMYK.tif", "RGB.webp", "RGB.bmp"],
)
def test_opaque_images_match_their_rgb_conversion(tmp_path, name):
    path = save(NOISE.convert(name.split(".")[0]), tmp_path / name)
    with Image.open(path) as plain:
        assert np.array_equal(load_image(path), plain.convert("RGB"))
    assert list(check_images(records(path))) == [str(path)]


def test_transparency_is_laid_on_white(tmp_path):
    assert load_image(Image.new("RGBA", (2, 2), (0, 0, 0, 128))).getpixel((0, 0)) == (127, 127, 127)
    palette = save(Image.new("P", (2, 2)), tmp_path / "p.png", transparency=0)
    assert load_image(palette).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("name", "kind", "low", "high"),
    [
        ("a.png", "uint16", 0, 65535),
        ("a.png", "uint16", 0, 4095),
        ("a.png", "uint16", 0, 255),
        ("a.tif", ">u2", 0, 65535),
        ("a.tif", "int32", -1000, 3000),
        ("a.tif", "float32", 0, 1),
    ],
)
def test_deep_gradients_span_black_to_white(tmp_path, name, kind, low, high):
    path = save(Image.fromarray(np.linspace(low, high, 256)[None].astype(kind)), tmp_path / name)
    assert np.abs(np.asarray(load_image(path))[0, :, 0] - np.arange(256)).max() <= 1


@pytest.mark.parametrize("peak", [4095, 65535])
def test_16_bit_colour_is_not_dark(tmp_path, peak):
    path = write_16_bit_colour_png(tmp_path / "a.png", 1, 1, b"\0" + struct.pack(">3H", peak, 0, peak))
    assert load_image(path).getpixel((0, 0)) == (255, 0, 255)


def test_exif_rotation_is_applied_once_and_the_source_is_left_alone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(save(NOISE, tmp_path / "a.jpg", exif=exif)) as source:
        assert load_image(load_image(source)).size == (64, 96)
        assert source.size == (96, 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "tif", "webp"])
def test_truncated_files_are_refused(tmp_path, suffix):
    path = truncate(save(NOISE, tmp_path / f"a.{suffix}"))
    with pytest.raises(InputError, match="truncated or damaged"):
        load_image(path)
    with pytest.raises(InputError, match="truncated or damaged"):
        check_images(records(path))
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_strictness_holds_across_threads(tmp_path):
    good, bad = save(NOISE, tmp_path / "good.jpg"), truncate(save(NOISE, tmp_path / "bad.jpg"))
    with ThreadPoolExecutor(8) as pool:
        loads = [pool.submit(load_image, path) for path in [good, bad] * 100]
    assert [load.exception() is None for load in loads] == [True, False] * 100
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side):
    with pytest.raises(InputError, match="limit of 80 megapixels"):
        load_image(write_16_bit_colour_png(tmp_path / "a.png", side, side, b""))


def test_postscript_is_refused_whatever_its_name(tmp_path):
    path = save(NOISE, tmp_path / "a.jpg", format="EPS")
    with Image.open(path) as opened:
        for source in (path, opened):
            with pytest.raises(InputError, match="supported format"):
                load_image(source)


def test_digests_are_those_of_the_bytes(tmp_path):
    path = save(NOISE, tmp_path / "a.jpg")
    assert check_images(records(path, path)) == {str(path): hashlib.sha256(path.read_bytes()).hexdigest()}


def test_all_bad_images_are_listed_together(tmp_path):
    cut = truncate(save(NOISE, tmp_path / "cut.jpg", progressive=True))
    with pytest.raises(InputError) as caught:
        check_images(records(save(NOISE, tmp_path / "a.jpg"), tmp_path / "gone.jpg", cut, tmp_path, cut))
    summary, missing, truncated, folder = str(caught.value).splitlines()
    assert summary.startswith("3 of 4 images")
    assert missing == f"  q.csv, row 3: {tmp_path}/gone.jpg: no such file"
    assert truncated.startswith(f"  q.csv, row 4: {cut}: truncated")
    assert folder.endswith("not a file")


def test_when_all_are_missing_the_list_is_capped_and_suggests_the_option(tmp_path):
    with pytest.raises(InputError, match=r"and 80 more\n.*--images"):
        check_images(records(*(tmp_path / f"{n}.jpg" for n in range(100))))
