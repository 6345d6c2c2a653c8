"""Recognising a file's format by its content."""

from collections.abc import Callable
from pathlib import Path

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.mmf import open_mmf
from lavis_hybridprompt.data.regions.source import Reader, RegionSource
from lavis_hybridprompt.data.regions.store import StoreReader, open_store
from lavis_hybridprompt.data.regions.tsv import open_tsv
from lavis_hybridprompt.errors import InputError

# Each opener returns None for a path that is not its own. A new TSV layout goes in `tsv.LAYOUTS` instead.
FORMATS: dict[str, Callable[[Path, Lookups], Reader | None]] = {
    "a region store": open_store,
    "a bottom-up, LXMERT, VinVL or Oscar TSV": open_tsv,
    "a folder of MMF .npy files": open_mmf,
}


def open_regions(
    path: Path, *, sizes: Path | None = None, tag_names: Path | None = None, detector: str | None = None
) -> RegionSource:
    """Open region features for random access.

    `sizes` (an .hw.tsv, a table of id,width,height, or the folder of images) and `tag_names` (one class
    a line) supply what the file lacks. `detector` names what made the features, if the file does not.
    """
    reader = _open_reader(path.absolute(), Lookups(sizes, tag_names))
    if isinstance(reader, StoreReader) and detector not in (None, reader.detector):
        raise InputError(f"{path}: its features were made by '{reader.detector}', not '{detector}'")
    return RegionSource(reader, detector or reader.detector)


def _open_reader(path: Path, lookups: Lookups) -> Reader:
    try:
        path.stat()
        for opener in FORMATS.values():
            if reader := opener(path, lookups):
                return reader
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    raise InputError(f"{path}: not region features; expected {'; or '.join(FORMATS)}")
