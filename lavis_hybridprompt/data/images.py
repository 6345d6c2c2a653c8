"""Images as they come, turned into what a viewer would show."""

import hashlib
import io
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from lavis_hybridprompt.data import embedded
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.text_files import listing
from lavis_hybridprompt.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | bytes | bytearray | memoryview | BinaryIO | np.ndarray
"""A path, a Pillow image, an image file's bytes, such a file opened in binary mode, or an array of pixels."""

MAX_PIXELS = 80_000_000
# Pillow's other readers include EPS, which hands the file to Ghostscript to run.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".ppm",
    ".pgm",
    ".pbm",
)

_SENSOR_BITS = (8, 10, 12, 14, 16)
_DEEP_COLOUR = re.compile(r"RGB;16[BLN]")
_MISSING = "no such file"
_OVERSIZED = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_WRONG_FORMAT = f"not an image in a supported format ({', '.join(FORMATS)})"


class _ImageError(InputError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.cause = cause


class _NoneFoundError(InputError):
    pass


class _StrictDecoding:
    """Turns Pillow's process-wide tolerance of truncated files, which LAVIS sets, off while any thread of
    ours decodes. Threads are counted, so that they need not take turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._tolerant = False

    def __enter__(self) -> None:
        with self._lock:
            self._threads += 1
            self._tolerant |= ImageFile.LOAD_TRUNCATED_IMAGES
            ImageFile.LOAD_TRUNCATED_IMAGES = False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads and self._tolerant:
                ImageFile.LOAD_TRUNCATED_IMAGES, self._tolerant = True, False


_strict_decoding = _StrictDecoding()


def load_image(source: ImageLike) -> Image.Image:
    """A new upright 8-bit RGB image, with anything transparent laid on white."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, Image.Image):
        with _open(source) as image:
            return _to_rgb(image)
    with _decoding(getattr(source, "filename", "") or "the image"):
        if source.format == "EPS":
            raise UnidentifiedImageError
        return _to_rgb(source)


def file_digest(path: str | Path) -> str:
    """The SHA-256 of the file's bytes, in hex."""
    digest = hashlib.sha256()
    with _decoding(path), _binary(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def check_images(records: Sequence[Record]) -> dict[str, str]:
    """Decode each distinct image once and return its digest by path, or report all the bad ones together."""
    first_use: dict[str, str] = {}
    for record in records:
        if record.image not in first_use:
            first_use[record.image] = f"{record.where}: "
    try:
        return check_image_files(first_use)
    except _NoneFoundError as error:
        if all(Path(record.image_name).is_absolute() for record in records):
            raise
        hint = "None was found. Name the folder that the image paths start from with --images FOLDER."
        raise InputError(f"{error}\n{hint}") from None


def check_image_files(first_use: Mapping[str, str]) -> dict[str, str]:
    """The same for paths, each with the start of its line in the error."""
    digests, faults = {}, {}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        outcomes = zip(first_use, pool.map(_check, first_use), strict=True)
        for path, outcome in tqdm(outcomes, "Checking images", len(first_use), leave=False, disable=None):
            if isinstance(outcome, _ImageError):
                faults[path] = outcome.cause
            else:
                digests[path] = outcome
    if not faults:
        return digests

    lines = [f"{first_use[path]}{path}: {cause}" for path, cause in faults.items()]
    message = listing(f"{len(faults):,} of {len(first_use):,} images cannot be used:", lines)
    none_found = not digests and set(faults.values()) == {_MISSING}
    raise (_NoneFoundError if none_found else InputError)(message)


def _check(path: str) -> str | _ImageError:
    try:
        with _open(path) as image:
            image.draft(None, (1, 1))  # A JPEG is still read to its end, but drawn at an eighth of its size.
            _to_rgb(image)
        return file_digest(path)
    except _ImageError as error:
        return _ImageError(path, error.cause)  # A fresh one, whose traceback holds no pixels.


def _regular_file(path: str | os.PathLike[str]) -> Path:
    """Reading a pipe or a device might never end."""
    file = Path(path)
    if not file.is_file():
        raise _ImageError(path, "not a file" if file.exists() else _MISSING)
    return file


@contextmanager
def _open(source: object) -> Iterator[Image.Image]:
    name = source if isinstance(source, str | os.PathLike) else "the image"
    with _decoding(name), _binary(source) as file, Image.open(file, formats=FORMATS) as image:
        _check_size(image)
        yield image


def _binary(source: object) -> BinaryIO:
    if isinstance(source, str) and source.startswith(embedded.PREFIX):
        content = embedded.embedded_bytes(source)
        if content is None:
            raise _ImageError(source, "it has no file, and only the data that it came in holds it")
        return io.BytesIO(content)
    if isinstance(source, str | os.PathLike):
        return _regular_file(source).open("rb")
    try:
        return io.BytesIO(image_bytes(source))
    except InputError as error:
        raise _ImageError("the image", str(error).removeprefix("the image is ")) from None


def image_bytes(source: object) -> bytes:
    """An image that is in memory, as the content of a file. A file object is read whole and stays open."""
    if isinstance(source, Image.Image | np.ndarray):
        buffer = io.BytesIO()
        load_image(source).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
    if hasattr(source, "read"):
        source = _read_whole(source)
    if not isinstance(source, bytes | bytearray | memoryview):
        kinds = "a path, a Pillow image, bytes, a binary file or a NumPy array"
        raise InputError(f"the image is of type {type(source).__name__}; give {kinds}")
    embedded.check_embedded_size(len(source))
    if not source:
        raise InputError("the image is empty")
    return bytes(source)


def _read_whole(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise InputError("the image is a file that is not open in binary mode ('rb')")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    content = bytearray()
    while len(content) <= embedded.MAX_EMBEDDED_BYTES and (block := file.read(1 << 20)):
        content += block
    return bytes(content)


def _from_array(pixels: np.ndarray) -> Image.Image:
    """Grey, RGB or RGBA, with the channels last or, as torch has them, first."""
    shape = pixels.shape
    if pixels.ndim == 3 and shape[2] > 4 and shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise _ImageError(
            "the image", f"an array of shape {shape}; give height x width, with 1, 3 or 4 channels"
        )
    if pixels.dtype.kind not in "buif":
        raise _ImageError("the image", f"an array of {pixels.dtype}, not of numbers")
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise _ImageError("the image", _OVERSIZED)
    return Image.fromarray(pixels) if pixels.dtype == np.uint8 else _to_8_bits(pixels.astype(np.float32))


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        with _strict_decoding:
            yield
    except _ImageError:
        raise
    except UnidentifiedImageError:
        raise _ImageError(name, _WRONG_FORMAT) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _ImageError(name, _OVERSIZED) from None
    except Exception as error:  # Pillow's readers raise many kinds of error on a damaged file.
        raise _ImageError(
            name, getattr(error, "strerror", None) or f"truncated or damaged ({error})"
        ) from None


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width * image.height:
        raise ValueError("it has no pixels")


def _to_rgb(source: Image.Image) -> Image.Image:
    _check_size(source)
    deep_colour = any(_DEEP_COLOUR.search(str(tile[3])) for tile in getattr(source, "tile", None) or ())
    image = ImageOps.exif_transpose(source)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(np.array(image, dtype=np.float32))
    elif deep_colour:
        # Pillow keeps only the high byte of 16-bit colour, which is nearly black for 12-bit data.
        image = _to_8_bits(np.array(image, dtype=np.float32) * 256, step=256)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(values: np.ndarray, step: int = 1) -> Image.Image:
    """White is the top of the smallest usual range that holds the data; other data is stretched to fit."""
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    black, peak = min(float(values.min()), 0), float(values.max())
    tops = [1, *(2**bits - step for bits in _SENSOR_BITS)]
    white = peak if black else next((top for top in tops if peak <= top), peak)
    values -= black
    values *= 255 / ((white - black) or 1)
    return Image.fromarray(values.round().astype(np.uint8))
