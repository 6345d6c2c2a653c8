"""The built-in sample: generated scenes, with questions whose answers follow from how they were drawn."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from lavis_hybridprompt.files import atomic_path, cache_folder, write_json

_SIDE = 384
_SCENES = {"train": 64, "val": 32}
_COLORS = {"red": "#e0201c", "green": "#1fa33a", "blue": "#1f4fe0", "yellow": "#f5d90a", "purple": "#8e24c9"}
_SHAPES = ("circle", "square", "triangle")
_SKIES = {"day": "#bfe3ff", "night": "#0b1030", "sunset": "#ff9b54"}
_GROUNDS = {"park": "#4c7d35", "desert": "#d9b877", "arctic": "#f7f9fb", "road": "#55565a"}
_PATTERNS = ("plain", "stripes", "dots")
_HORIZON = 280


@dataclass(frozen=True)
class Scene:
    color: str
    shape: str
    count: int
    side: str
    time: str
    place: str
    pattern: str
    raining: bool

    @classmethod
    def invent(cls, rng: random.Random) -> "Scene":
        return cls(
            color=rng.choice(list(_COLORS)),
            shape=rng.choice(_SHAPES),
            count=rng.choice((1, 2, 3, 4)),
            side=rng.choice(("left", "right")),
            time=rng.choice(list(_SKIES)),
            place=rng.choice(list(_GROUNDS)),
            pattern=rng.choice(_PATTERNS),
            raining=rng.choice((True, False)),
        )

    def draw(self, rng: random.Random) -> Image.Image:
        image = Image.new("RGB", (_SIDE, _SIDE), _SKIES[self.time])
        pen = ImageDraw.Draw(image)
        pen.rectangle((0, _HORIZON, _SIDE, _SIDE), _GROUNDS[self.place])
        for x in range(8, _SIDE, 40):
            if self.pattern == "stripes":
                pen.rectangle((x, _HORIZON, x + 10, _SIDE), "black")
            for y in range(_HORIZON + 10, _SIDE, 34) if self.pattern == "dots" else ():
                pen.ellipse((x, y, x + 14, y + 14), "black")
        for _ in range(90 if self.raining else 0):
            x, y = rng.randrange(_SIDE), rng.randrange(_HORIZON - 22)
            pen.line((x, y, x - 6, y + 22), "#6f87a8", 2)
        left = 0 if self.side == "left" else _SIDE // 2
        for cell in rng.sample(range(6), self.count):
            x, y = (
                left + 48 + 92 * (cell % 2) + rng.randint(-4, 4),
                50 + 90 * (cell // 2) + rng.randint(-4, 4),
            )
            corners = {"circle": 48, "square": 4, "triangle": 3}[self.shape]
            pen.regular_polygon(
                (x, y, 34 if self.shape == "circle" else 41), corners, fill=_COLORS[self.color]
            )
        return image

    def questions(self, rng: random.Random) -> Iterator[tuple[str, str]]:
        """On eight topics. Each answer needs the image."""
        asked = self.shape if rng.random() < 0.5 else rng.choice([s for s in _SHAPES if s != self.shape])
        yield "What color are the shapes?", self.color
        yield f"How many {self.shape}s are there?", str(self.count)
        yield f"Is there a {asked} in the sky?", "yes" if asked == self.shape else "no"
        yield f"On which side are the {self.color} shapes?", self.side
        yield "What time of day is it?", self.time
        yield "Where is this scene?", self.place
        yield "What pattern is on the ground?", self.pattern
        yield "What is the weather like?", "rainy" if self.raining else "clear"


def draw_sample() -> Path:
    """The folder with `train.json`, `val.json` and their images, drawn unless they are there."""
    folder = sample_location()
    for split, scenes in _SCENES.items():
        names = [f"images/{split}_{number:03d}.png" for number in range(scenes)]
        if all((folder / name).exists() for name in (f"{split}.json", *names)):
            continue
        rng, rows = random.Random(split), []
        for name in names:
            scene = Scene.invent(rng)
            with atomic_path(folder / name, durable=False) as temporary:
                scene.draw(rng).save(temporary, "PNG")
            rows += [{"image": name, "question": q, "answer": answer} for q, answer in scene.questions(rng)]
        write_json(folder / f"{split}.json", rows)
    return folder


def sample_location() -> Path:
    return cache_folder() / "sample-1"
