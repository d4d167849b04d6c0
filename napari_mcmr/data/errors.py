"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that cannot be used. The message is one plain sentence that names the cause."""


@contextmanager
def damage_is_input_error() -> Iterator[None]:
    """File libraries answer damage with all kinds of errors; users get one sentence."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"The file is incomplete or damaged ({cause}).") from error
