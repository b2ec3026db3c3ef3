"""Colored shapes on plain backgrounds, with English and German captions.

Some English sentences omit the shape's color, which the German includes, so only the image can supply it.
"""

import random
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw

from mmtk.corpus.images import write_image
from mmtk.corpus.lines import write_line_batches

_IMAGE_SIZE = 64
# English: the German stem and the RGB value.
COLORS = {
    "red": ("rot", (230, 30, 30)),
    "green": ("grün", (30, 200, 30)),
    "blue": ("blau", (30, 50, 240)),
    "yellow": ("gelb", (245, 225, 30)),
}
_BACKGROUNDS = {
    "white": ("weiß", (240, 240, 240)),
    "grey": ("grau", (128, 128, 128)),
    "black": ("schwarz", (20, 20, 20)),
}
# English: the German noun, its adjectives' ending, and the number of corners.
_SHAPES = {"circle": ("Kreis", "er", 36), "square": ("Quadrat", "es", 4), "triangle": ("Dreieck", "es", 3)}
_SIZES = {"small": ("klein", 21), "large": ("groß", 30)}
# Split: its sentence count, and the fraction whose English omits the color. No caption omits it, so no real image is
# needed. Dev is small: there are only 144 distinct pairs, and training excludes those in dev.
_SPLITS = {"pairs": (2000, 0.5), "captions": (600, 0.0), "dev": (30, 0.5), "test": (200, 1.0)}


class Scene(NamedTuple):
    color: str
    background: str
    shape: str
    size: str

    @classmethod
    def sample(cls, rng: random.Random) -> Self:
        return cls(*(rng.choice(list(words)) for words in (COLORS, _BACKGROUNDS, _SHAPES, _SIZES)))

    def describe_in_english(self, includes_color: bool) -> str:
        color = f"{self.color} " * includes_color
        return f"A {self.size} {color}{self.shape} lies on a {self.background} ground."

    def describe_in_german(self) -> str:
        noun, ending, _ = _SHAPES[self.shape]
        noun_phrase = f"{_SIZES[self.size][0]}{ending} {COLORS[self.color][0]}{ending} {noun}"
        return f"Ein {noun_phrase} liegt auf {_BACKGROUNDS[self.background][0]}em Grund."

    def render_image(self, rng: random.Random) -> np.ndarray:
        image = Image.new("RGB", (_IMAGE_SIZE, _IMAGE_SIZE), _BACKGROUNDS[self.background][1])
        center = _IMAGE_SIZE / 2 + rng.uniform(-3, 3), _IMAGE_SIZE / 2 + rng.uniform(-3, 3)
        bounding_circle = (*center, _SIZES[self.size][1])
        ImageDraw.Draw(image).regular_polygon(bounding_circle, _SHAPES[self.shape][2], fill=COLORS[self.color][1])
        return np.array(image)


def write_synthetic_corpus(output_directory: Path) -> None:
    """Writes pairs without images, English captions with images, and true triplets for evaluation only."""
    rng = random.Random(0)
    for split, (count, colorless_fraction) in _SPLITS.items():
        scenes = [Scene.sample(rng) for _ in range(count)]
        files = {"en": [scene.describe_in_english(rng.random() >= colorless_fraction) for scene in scenes]}
        if split != "captions":
            files["de"] = [scene.describe_in_german() for scene in scenes]
        if split != "pairs":
            files["images"] = [f"{split}-{index}.png" for index in range(count)]
            for scene, name in zip(scenes, files["images"], strict=True):
                write_image(output_directory / "pictures" / name, scene.render_image(rng))
        for suffix, lines in files.items():
            write_line_batches([lines], output_directory / f"{split}.{suffix}")
