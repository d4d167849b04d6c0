"""Undo and redo."""

import time
from collections import deque
from typing import NamedTuple

from napari_mcmr.app.workbench.edits import Edits
from napari_mcmr.data.settings import Settings

_MOST_STEPS, _GESTURE_S = 200, 1.0


class Checkpoint(NamedTuple):
    """What undo goes back to."""

    settings: Settings
    edits: Edits


class History:
    def __init__(self, state: Checkpoint) -> None:
        self.state = state
        self.past: deque[Checkpoint] = deque(maxlen=_MOST_STEPS)
        self.future: deque[Checkpoint] = deque()
        self._gesture: tuple[object, float] = (None, 0.0)

    def add(self, state: Checkpoint, gesture: object = None) -> bool:
        """Whether it is new. Quick changes with the same `gesture`, as from one slider, are one step."""
        if state == self.state:
            return False
        if gesture is None or gesture != self._gesture[0] or time.monotonic() > self._gesture[1] + _GESTURE_S:
            self.past.append(self.state)
        self.future.clear()
        self.state, self._gesture = state, (gesture, time.monotonic())
        return True

    def step(self, is_back: bool) -> bool:
        """Undo or redo, and say whether there was anything to."""
        source, target = (self.past, self.future) if is_back else (self.future, self.past)
        if not source:
            return False
        target.append(self.state)
        self.state, self._gesture = source.pop(), (None, 0.0)
        return True
