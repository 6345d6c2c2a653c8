"""Deciding whether two names mean the same image: paths, bare stems, URLs and COCO ids."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from lavis_hybridprompt.errors import InputError

IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|bmp|gif|webp|tiff?|p[bgp]m)$", re.IGNORECASE)
COCO_STEM = re.compile(r"(COCO_[a-z]+\d{4}_)?(\d{12})")
# The leading folders of a URL or absolute path describe some other machine.
ROOTED = re.compile(r"[/\\]|[A-Za-z]+:[/\\]")

Fit = tuple[int, bool, bool]
"""Folders in common, the same stem, the same suffix."""


class Name(NamedTuple):
    text: str
    folders: tuple[str, ...]
    """Innermost first."""
    stem: str
    suffix: str

    @classmethod
    def parse(cls, text: str) -> "Name":
        *folders, last = re.split(r"[/\\]", text)
        stem = IMAGE_SUFFIX.sub("", last)
        inner_first = tuple(folder for folder in reversed(folders) if folder not in ("", "."))
        return cls(text, inner_first, stem, last[len(stem) :])

    @property
    def identity(self) -> str:
        """Equal for names that may mean one image."""
        coco = COCO_STEM.fullmatch(self.stem)
        return str(int(coco[2])) if coco else self.stem

    @property
    def is_coco(self) -> bool:
        """Whether the name is unique across COCO, wherever the file lies."""
        coco = COCO_STEM.fullmatch(self.stem)
        return bool(coco and coco[1])

    @property
    def may_be_coco_id(self) -> bool:
        """True of the key `42`, but not of the file `42.jpg`: other data sets number their files too."""
        return not self.suffix or bool(COCO_STEM.fullmatch(self.stem))


class NameIndex:
    def __init__(self, names: Iterable[str]) -> None:
        # Also grouped by parent folder, since some data sets give every image the same file name.
        self._groups: dict[tuple[str, ...], list[Name]] = defaultdict(list)
        for name in map(Name.parse, names):
            for group in {(name.identity,), (name.identity, *name.folders[:1])}:
                self._groups[group].append(name)

    def find(self, text: str) -> str | None:
        """The known name that fits best. A tie is an error, never a guess."""
        wanted = Name.parse(text)
        fits = self._fits(wanted, *wanted.folders[:1]) or self._fits(wanted)
        if text in fits:
            return text
        top = max(fits.values(), default=None)
        best = [name for name, fit in fits.items() if fit == top]
        if len(best) > 1:
            raise InputError(f"'{text}' could be '{best[0]}' or '{best[1]}'; their folders must tell which")
        return best[0] if best else None

    def _fits(self, wanted: Name, *parent: str) -> dict[str, Fit]:
        candidates = self._groups.get((wanted.identity, *parent), ())
        return {known.text: fit for known in candidates if (fit := _fit(known, wanted))}


def _fit(known: Name, wanted: Name) -> Fit | None:
    """How well two names of one identity agree (more is better), or None if they are different images."""
    if known.suffix and wanted.suffix and known.suffix != wanted.suffix:
        return None
    if known.stem != wanted.stem and not (known.may_be_coco_id and wanted.may_be_coco_id):
        return None
    agree = [ours == theirs for ours, theirs in zip(known.folders, wanted.folders, strict=False)]
    both_rooted = ROOTED.match(known.text) and ROOTED.match(wanted.text)
    if not (all(agree) or both_rooted or known.is_coco or wanted.is_coco):
        return None
    return [*agree, False].index(False), known.stem == wanted.stem, known.suffix == wanted.suffix
