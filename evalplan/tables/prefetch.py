"""Overlap of the stages of a streaming pass, each of which has steps that use only one core."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[T](items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, none of which may be None, computing each next one in another thread."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, iterator, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, iterator, None)
            yield item
