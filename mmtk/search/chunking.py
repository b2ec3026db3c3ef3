"""Splits requests into chunks: the lines that are sorted into batches together."""

from collections.abc import Callable, Iterable, Iterator

from mmtk.search.segmentation import TranslationRequest

# Lines, by device type. A chunk with images is smaller, as the features of all its images are held in memory.
CHUNK_SIZES = {"cpu": 4096, "cuda": 65_536}
IMAGE_CHUNK_SIZES = {"cpu": 512, "cuda": 4096}
# The device is idle while the first chunk is tokenized, so that chunk is small and later ones grow by this factor.
FIRST_CHUNK_SIZE, _CHUNK_GROWTH = 8192, 4


def split_into_chunks(
    requests: Iterable[TranslationRequest], get_chunk_size: Callable[[TranslationRequest], int]
) -> Iterator[tuple[TranslationRequest, int]]:
    """Yields each chunk with the index of its first line in the stream."""
    first_line, max_size = 0, FIRST_CHUNK_SIZE
    for request in requests:
        start, size = 0, get_chunk_size(request)
        while start < len(request.sources):
            end = start + min(size, max_size)
            if len(request.sources) - end < (end - start) // 2:  # the remainder is too small to batch efficiently
                end = len(request.sources)
            yield request.slice_lines(start, end), first_line + start
            start, max_size = end, min(_CHUNK_GROWTH * max_size, max(CHUNK_SIZES.values()))
        first_line += len(request.sources)
