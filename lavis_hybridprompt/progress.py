"""A bar on stderr, if that is a terminal."""

from tqdm import tqdm


def progress(total: int, title: str, *, unit: str = "question", show: bool = True, done: int = 0) -> tqdm:
    return tqdm(total=total, desc=title, unit=unit, initial=done, leave=False, disable=None if show else True)
