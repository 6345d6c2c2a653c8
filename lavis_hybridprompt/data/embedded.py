"""Images that have no file of their own: those inside a data file, and those given from Python."""

import hashlib
import mmap
import os
import tempfile
import weakref
from functools import cache

from lavis_hybridprompt.errors import InputError

PREFIX = "embedded:"
MAX_EMBEDDED_BYTES = 50_000_000
BASE64_IMAGE = r"(?:\\?/9j\\?/|iVBORw0KGg|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3][A-Za-z0-9+/]{4}[AQgw]AAAA)"
"""How JPEG, PNG, GIF, WebP, TIFF and BMP files begin in base64. JSON may escape a slash."""

_in_use: "weakref.WeakValueDictionary[str, EmbeddedImage]" = weakref.WeakValueDictionary()


class Spool:
    """Keeps images out of memory, in a file without a name: nobody else can open it, and it cannot outlast
    the process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it is closed with its last image)
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> "EmbeddedImage":
        name = PREFIX + hashlib.sha256(content).hexdigest()[:24]
        if known := _in_use.get(name):
            return known
        image = EmbeddedImage(name)
        image.spool, image.span = self, slice(self._file.tell(), self._file.tell() + len(content))
        try:
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
        _in_use[name] = image
        return image

    def read(self, span: slice) -> bytes:
        # A map has no position for threads and forked workers to share.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            return view[span]


class EmbeddedImage(str):
    """A name made from the image's bytes, which stay readable for as long as a record holds it."""

    spool: Spool
    span: slice

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _unpickle, (self.spool.read(self.span),)


def embedded_bytes(name: str) -> bytes | None:
    image = _in_use.get(name)
    return image.spool.read(image.span) if image else None


def check_embedded_size(size: int) -> None:
    if size > MAX_EMBEDDED_BYTES:
        raise InputError(f"the image is larger than the limit of {MAX_EMBEDDED_BYTES // 10**6} MB")


@cache
def _received(process: int) -> Spool:
    """One for each process, since a forked one must not write to its parent's."""
    return Spool()


def _unpickle(content: bytes) -> EmbeddedImage:
    return _received(os.getpid()).add(content)
