"""Whether a question is like the training rows. If not, what was learnt from them does not apply."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.text import answer_key

_MOST_IMAGES = 1024
_NEIGHBOUR, _QUANTILE, _SLACK = 3, 0.95, 1.1
"""The radius is a little over most training images' distance to their third nearest, which ignores twins."""
_SMALLEST_RADIUS, _EVERYTHING = 0.2, 2.0


@dataclass(frozen=True, eq=False)
class Domain:
    images: Tensor
    """[N, D]: training images, as unit vectors."""
    radius: Tensor
    questions: Tensor
    """The keys of questions that training asks about several images. They are familiar on any image."""

    @classmethod
    def fit(cls, images: Tensor, questions: Sequence[str], earlier: "Domain | None" = None) -> "Domain":
        """From each distinct image's `image_features`, and each row's question."""
        points = _unit(images).half()
        repeated = [key for key, count in Counter(map(text_key, questions)).items() if count > 1]
        keys = torch.tensor(repeated, dtype=torch.long)
        if earlier:
            points, keys = torch.cat([points, earlier.images]), torch.cat([keys, earlier.questions])
        points = points.unique(dim=0)
        count = min(len(points), _MOST_IMAGES)
        points, radius = points[torch.arange(count) * len(points) // count], torch.tensor(_EVERYTHING)
        if count > _NEIGHBOUR:
            distances = (1 - points.float() @ points.float().T).kthvalue(_NEIGHBOUR + 1).values
            radius = (_SLACK * distances.quantile(_QUANTILE)).clamp(min=_SMALLEST_RADIUS)
        return cls(points, radius, keys.unique())

    def holds(self, images: Tensor, questions: Sequence[str]) -> list[bool]:
        """From each question's `image_features` and text."""
        near = 1 - (_unit(images) @ self.images.float().T).amax(1) <= self.radius
        return (near | torch.isin(torch.tensor(list(map(text_key, questions))), self.questions)).tolist()


def text_key(text: str) -> int:
    """A number that stands for a text, so that a model's file holds none of the user's questions."""
    digest = hashlib.sha256(answer_key(text).rstrip("?. ").encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _unit(images: Tensor) -> Tensor:
    """The class token tells domains apart best."""
    return F.normalize(images[:, 0].float(), dim=1)
