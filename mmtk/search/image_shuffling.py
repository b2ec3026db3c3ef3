"""The shuffled-image ablation: every sentence gets another sentence's image."""

import random
from collections.abc import Sequence

from mmtk.errors import MmtkError


def shuffle_images(image_paths: Sequence[str | None], seed: int) -> list[str | None]:
    """No sentence keeps its image, even where several share one. Entries that are None stay None."""
    distinct_paths = list(dict.fromkeys(filter(None, image_paths)))
    if len(distinct_paths) < 2:
        raise MmtkError(f"shuffling requires records with at least 2 distinct images, got {len(distinct_paths)}")
    random.Random(seed).shuffle(distinct_paths)
    replacements = dict(zip(distinct_paths, distinct_paths[1:] + distinct_paths[:1], strict=True))
    return [replacements[path] if path else None for path in image_paths]
