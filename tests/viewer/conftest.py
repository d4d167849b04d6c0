import pytest

pytest.importorskip("napari")

from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog, QMessageBox

from driver import Driver


@pytest.fixture
def user(make_napari_viewer, npe2pm):
    """Someone at an empty workbench, which is opened through the manifest."""
    npe2pm.register("napari-mcmr")
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1440, 900)
    notification_manager.records.clear()
    yield Driver(viewer)
    viewer.layers.clear()


@pytest.fixture
def at_head(user, head_file):
    return user.open(head_file).click("Correct")


@pytest.fixture
def at_heart(user, heart_file):
    return user.open(heart_file).click("Correct")


@pytest.fixture
def told():
    """The text of napari's notifications so far."""
    return lambda: "\n".join(record.message for record in notification_manager.records)


@pytest.fixture
def pick(monkeypatch):
    """Sets what the next file dialogs answer."""

    def answer(path):
        for name in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, name, lambda *_: (str(path), ""))
        return path

    return answer


@pytest.fixture
def answer(monkeypatch):
    """Sets the answer to questions, and gives the list of those that get asked."""

    def with_(is_yes):
        asked, buttons = [], QMessageBox.StandardButton
        monkeypatch.setattr(
            QMessageBox,
            "exec",
            lambda box: asked.append(box.text()) or (buttons.Yes if is_yes else buttons.No),
        )
        return asked

    return with_
