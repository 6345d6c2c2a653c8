"""From a row's image cell to the image: a path, a name without its extension, an id, or the image itself."""

import base64
import binascii
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from lavis_hybridprompt.data.cells import Unreadable, as_text
from lavis_hybridprompt.data.embedded import BASE64_IMAGE, PREFIX, EmbeddedImage, Spool, check_embedded_size
from lavis_hybridprompt.data.images import SUFFIXES, image_bytes
from lavis_hybridprompt.data.official import coco_image
from lavis_hybridprompt.data.printed import unprinted
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError

_BASE64 = re.compile(rf"\s*(?:data:[\w/+.;=-]*;base64,|(?:b')?(?={BASE64_IMAGE}[A-Za-z0-9+/]{{40}}))")
_NUMBERED = re.compile(r"(?:\w+_)?(\d{12})")  # as COCO names its files
_LABEL_STUDIO = re.compile(r"/data/(?:upload/(?P<upload>.+)|local-files/\?d=(?P<local>.+))")


def is_base64_image(cell: object) -> bool:
    return isinstance(cell, str) and _BASE64.match(cell) is not None


class ImageFinder:
    """`split` gives the COCO split of an official file, whose images are ids. It may be slow."""

    def __init__(self, folder: Path, split: Callable[[], str | None]) -> None:
        self._root = str(folder.resolve())
        self._split = cache(split)
        self._named: dict[object, tuple[str, str]] = {}
        self._by_stem = cache(_files_by_stem)
        self._last: tuple[object, tuple[str, str]] | None = None

    def find(self, cell: object) -> tuple[str, str]:
        """What `load_image` takes, and the name by which the row calls it."""
        if type(cell) in (str, int) and (found := self._named.get(cell)):
            return found
        if isinstance(cell, EmbeddedImage):
            return cell, str(cell)
        if isinstance(cell, list | tuple):
            return self._within(cell)
        if not isinstance(cell, str | int | Unreadable | None):
            return self._embed(cell)
        if isinstance(cell, str):
            if is_base64_image(cell):
                return self._embed(cell)
            if cell.startswith(("[", "{")) and cell.endswith(("]", "}")):
                inner = unprinted(cell, "image")
                if not isinstance(inner, str):
                    return self.find(inner)
        name = as_text(cell, "image").strip()
        found = self._named[cell] = self._locate(name), name
        return found

    def is_image(self, name: str) -> bool:
        return name.lower().endswith(SUFFIXES) or name in self._by_stem(self._root)

    def _within(self, cell: list[object] | tuple[tuple[str, object], ...]) -> tuple[str, str]:
        if isinstance(cell, tuple):  # `datasets` stores an image as its bytes and its path.
            members = dict(cell)
            for key in ("bytes", "path", "url", "src"):
                if members.get(key) is not None:
                    return self.find(members[key])
            raise InputError("the image is an object with neither 'bytes' nor a 'path'")
        images = [image for image in cell if image is not None]
        if len(images) > 1:
            raise InputError(f"{len(images):,} images; a question can have only one")
        return self.find(images[0] if images else None)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _embed(self, cell: object) -> tuple[str, str]:
        # Rows in turn often share an object. An array may have been filled again in between.
        if not (
            self._last and self._last[0] is cell and (isinstance(cell, str | bytes) or hasattr(cell, "read"))
        ):
            image = self._spool.add(image_bytes(_decoded(cell) if isinstance(cell, str) else cell))
            self._last = cell, (image, str(image))
        return self._last[1]

    def _locate(self, name: str) -> str:
        if not name:
            raise InputError("the image is empty")
        if "://" in name:
            raise InputError(f"the image {brief(name)} is a URL; download it and give its path")
        if name.startswith(PREFIX):
            raise InputError(f"the image {brief(name)} was inside another data file; give an image's path")
        if name.isascii() and name.isdecimal() and (split := self._split()):
            return self._path(coco_image(split, int(name)))
        name = name.replace("\\", "/")
        if served := _LABEL_STUDIO.fullmatch(name):
            return self._served(name, served)
        path = self._path(name)
        if name.lower().endswith(SUFFIXES) or os.path.isfile(path):  # noqa: PTH113
            return path
        folder, stem = os.path.split(path)
        # A data frame writes the id 42 as 42.0 when the column has gaps.
        matches = self._by_stem(folder).get(stem) or self._by_stem(folder).get(stem.removesuffix(".0"), [])
        if len(matches) > 1:
            raise InputError(
                f"the image {brief(name)} may be {' or '.join(matches[:3])}; give its whole name"
            )
        return f"{folder}{os.sep}{matches[0]}" if matches else path

    def _served(self, name: str, served: re.Match[str]) -> str:
        """Label Studio names a file by its address on the server, and puts a code before an upload's name."""
        parts = unquote(served["upload"] or served["local"]).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        if served["upload"]:
            tails = [f"upload/{tails[0]}", *tails, parts[-1].split("-", 1)[-1]]
        paths = [self._path(tail) for tail in (name, *tails)]
        return next(filter(os.path.isfile, paths), self._path(parts[-1]))

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._root, name))  # noqa: PTH118  (pathlib is several times slower)


def _files_by_stem(folder: str) -> dict[str, list[str]]:
    files = defaultdict(list)
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return {}
    for name in names:
        if name.lower().endswith(SUFFIXES):
            stem = name.rpartition(".")[0]
            numbered = _NUMBERED.fullmatch(stem)
            for key in {stem, str(int(numbered[1]))} if numbered else {stem}:
                files[key].append(name)
    return files


def _decoded(cell: str) -> bytes:
    text = "".join(_BASE64.sub("", cell[:200], 1).split()) + "".join(cell[200:].split()).rstrip("'")
    check_embedded_size(len(text) * 3 // 4)
    text = text.rstrip("='")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise InputError("the image's base64 is damaged or cut short") from None
