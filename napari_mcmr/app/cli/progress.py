"""The progress bar of all commands. It is drawn only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share that is done, and a description."""
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar:30}| {elapsed}<{remaining}  {desc}"
    with tqdm(total=1.0, bar_format=layout, disable=None, leave=False, smoothing=0) as bar:

        def progress(share: float, text: str) -> None:
            bar.set_description_str(printable(text), refresh=False)
            bar.update(max(min(share, 0.999) - bar.n, 0))

        yield progress


def printable(text: str) -> str:
    """Text from a file or its name, without what a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
