"""Uploaded images as pictures. Recent ones keep their features for the next question."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import BinaryIO
from weakref import WeakValueDictionary

from lavis_hybridprompt.answering.batch import Picture
from lavis_hybridprompt.api.answerer import Answerer

_DECODERS = 2  # each may need about a gigabyte for the largest image allowed
_ENTRY_BYTES = 4096  # Python's own objects, which outweigh very small features


class Uploads:
    """Only the event loop touches the cache, so it needs no lock."""

    def __init__(self, answerer: Answerer, max_bytes: int) -> None:
        self._answerer, self._encoders, self._max_bytes = answerer, answerer.model.encoders, max_bytes
        self._decoders = ThreadPoolExecutor(_DECODERS, "decoder")
        self._recent: OrderedDict[bytes, tuple[Picture, int]] = OrderedDict()
        self._bytes = 0
        self._alive: WeakValueDictionary[bytes, Picture] = WeakValueDictionary()
        """The recent pictures, and those of requests under way."""

    def __len__(self) -> int:
        return len(self._recent)

    @asynccontextmanager
    async def opened(self, file: BinaryIO) -> AsyncIterator[Picture]:
        """The same picture for the same bytes, whatever the file's name."""
        digest = await asyncio.to_thread(_digest, file)
        picture = self._alive.get(digest)
        if picture is None:
            decoded = await asyncio.wrap_future(self._decoders.submit(self._decode, file))
            picture = self._alive.setdefault(digest, decoded)  # another request may have been quicker
            del decoded
        try:
            yield picture
        finally:
            self._keep(digest, picture)

    def _decode(self, file: BinaryIO) -> Picture:
        picture = self._answerer.open(file)
        for encoder in self._encoders:
            picture.prepare(encoder)
        picture.image = b""  # every encoder has its input, and a photo's pixels far outweigh that
        return picture

    def _keep(self, digest: bytes, picture: Picture) -> None:
        _, old_size = self._recent.pop(digest, (picture, 0))
        size = self._size(picture)
        self._recent[digest] = picture, size
        self._bytes += size - old_size
        while self._bytes > self._max_bytes:
            _, (_, freed) = self._recent.popitem(last=False)
            self._bytes -= freed

    def _size(self, picture: Picture) -> int:
        """Of whole storages, since a view keeps its batch alive."""
        held = (picture.prepare(encoder) for encoder in self._encoders)
        tensors = (part for item in held for part in (item if isinstance(item, tuple) else [item.features]))
        return _ENTRY_BYTES + sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def _digest(file: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.digest()
