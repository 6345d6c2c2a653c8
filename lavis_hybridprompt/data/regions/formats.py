"""Recognising a file's format by its content."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.mmf import open_mmf
from lavis_hybridprompt.data.regions.oscar import OscarReader, open_oscar
from lavis_hybridprompt.data.regions.source import HOW_TO_GIVE_TAGS, Reader, RegionSource
from lavis_hybridprompt.data.regions.store import StoreReader, open_store
from lavis_hybridprompt.data.regions.tags import COCO_ONLY, TagFiles
from lavis_hybridprompt.data.regions.tsv import open_tsv
from lavis_hybridprompt.errors import InputError

# Each opener returns None for a path that is not its own. A new TSV layout goes in `tsv.LAYOUTS` instead.
FORMATS: dict[str, Callable[[Path, Lookups], Reader | None]] = {
    "a region store": open_store,
    "Oscar's .pt features, or their folder": open_oscar,
    "a bottom-up, LXMERT, VinVL or Oscar TSV": open_tsv,
    "a folder of MMF .npy files": open_mmf,
}


def open_regions(
    path: Path,
    *,
    sizes: Path | None = None,
    tag_names: Path | None = None,
    tags: Path | Sequence[Path] | None = None,
    coco_tags: bool = False,
    detector: str | None = None,
) -> RegionSource:
    """Open region features for random access.

    `sizes` (an .hw.tsv, a table of id,width,height, or the folder of images), `tag_names` (one class a
    line) and `tags` (Oscar's questions or labels) supply what the file lacks. `coco_tags` keeps only the
    tags that are COCO's classes. `detector` names what made the features, if the file does not.
    """
    if tags and tag_names:
        raise InputError("Tags come from a file of tags or from the names of classes; give only one of them.")
    reader = _open_reader(path.absolute(), Lookups(sizes, tag_names))
    if isinstance(reader, StoreReader) and detector not in (None, reader.detector):
        raise InputError(f"{path}: its features were made by '{reader.detector}', not '{detector}'")
    tags = tags or (reader.tag_files if isinstance(reader, OscarReader) else None)
    tag_files = TagFiles([tags] if isinstance(tags, Path) else tags) if tags else None
    name = detector or reader.detector
    name = name.removesuffix(COCO_ONLY) + COCO_ONLY if coco_tags else name
    source = RegionSource(path, reader, name, tag_files)
    if coco_tags and not source.has_tags:
        raise InputError(f"{path} has no object tags to choose COCO's from. {HOW_TO_GIVE_TAGS}")
    return source


def _open_reader(path: Path, lookups: Lookups) -> Reader:
    try:
        path.stat()
        for opener in FORMATS.values():
            if reader := opener(path, lookups):
                return reader
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    raise InputError(f"{path}: not region features; expected {'; or '.join(FORMATS)}")
