"""Questions about pictures that no encoder need have seen yet. An expert that is not asked costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from lavis_hybridprompt.backbones.images import ImageEncoder, Views, Visual
from lavis_hybridprompt.data.images import ImageLike, load_image
from lavis_hybridprompt.models.batch import Questions

_KV_CACHE_IMAGES = 8  # each one's keys and values take about 20 MB


class Picture:
    """One image, and what each encoder has made of it."""

    def __init__(self, image: ImageLike) -> None:
        self.image = image
        self._ready: dict[object, Visual | Views] = {}

    def prepare(self, encoder: ImageEncoder) -> Visual | Views:
        """Known features, or else the encoder's input. It runs no model, so any thread may call it."""
        key = _key(encoder)
        if key not in self._ready:
            self._ready[key] = self.load(encoder)
        return self._ready[key]

    def load(self, encoder: ImageEncoder) -> Visual | Views:
        image = load_image(self.image)
        return tuple(view(image) for view in encoder.views)

    def keep(self, encoder: ImageEncoder, visual: Visual) -> None:
        if not encoder.training:
            self._ready[_key(encoder)] = visual


def _key(encoder: ImageEncoder) -> object:
    return encoder.identity or (encoder, encoder.training)


def encode(pictures: Sequence[Picture], encoder: ImageEncoder, device: torch.device) -> list[Visual]:
    prepared = [picture.prepare(encoder) for picture in pictures]
    unseen = {place: item for place, item in enumerate(prepared) if not isinstance(item, Visual)}
    with torch.set_grad_enabled(encoder.training and torch.is_grad_enabled()):
        visuals = encoder(*zip(*unseen.values(), strict=True)) if unseen else []
    fresh = dict(zip(unseen, visuals, strict=True))
    for place, visual in fresh.items():
        pictures[place].keep(encoder, visual)
    return [item.to(device) if isinstance(item, Visual) else fresh[i] for i, item in enumerate(prepared)]


@dataclass(frozen=True)
class Batch:
    pictures: Sequence[Picture]
    """Each distinct image once."""
    images: Sequence[int]
    """For each question, its place in `pictures`."""
    texts: Sequence[str]
    choices: Sequence[tuple[str, ...]] = ()
    """For each question the only answers that it allows, or none."""
    _seen: dict[ImageEncoder, Questions] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, pictures: Sequence[Picture], texts: Sequence[str], choices: Sequence[tuple[str, ...]] = ()
    ) -> "Batch":
        """From one picture for each question."""
        places: dict[Picture, int] = {}
        images = [places.setdefault(picture, len(places)) for picture in pictures]
        return cls(list(places), images, texts, choices)

    def select(self, rows: Sequence[int]) -> "Batch":
        if len(rows) == len(self.texts):
            return self
        pictures = [self.pictures[self.images[row]] for row in rows]
        choices = [self.choices[row] for row in rows if self.choices]
        return Batch.of(pictures, [self.texts[row] for row in rows], choices)

    def seen_by(self, encoder: ImageEncoder, device: torch.device, texts: Sequence[str]) -> Questions:
        """As a network takes it, with `texts` for the part of each question that it can read."""
        if encoder not in self._seen:
            shares_keys = len(self.pictures) <= _KV_CACHE_IMAGES and not torch.is_grad_enabled()
            visuals = encode(self.pictures, encoder, device)
            self._seen[encoder] = Questions(visuals, self.images, texts, {} if shares_keys else None)
        seen = self._seen[encoder]
        return Questions(seen.visuals, self.images, texts, seen.kv_cache)
