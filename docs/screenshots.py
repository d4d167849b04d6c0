"""Regenerates the walk-through's pictures by working the real window.

QT_API=pyqt6 xvfb-run -a -s "-screen 0 1440x900x24" python docs/screenshots.py
"""

import sys
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtTest import QTest

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from driver import Driver


def shoot(name):
    user.settle()
    for _ in range(60):
        QTest.qWait(10)
    path = Path(__file__).parent / "images" / f"{name}.png"
    viewer.screenshot(path, canvas_only=False, flash=False)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3).save(
        path, optimize=True
    )


viewer = napari.Viewer()
viewer.window.set_geometry(0, 0, 1440, 900)
user = Driver(viewer)
user.click("Brain sample")
shoot("open")
user.click("Correct")
shoot("corrected")
user.click_shot(5).type("Nod", -2)
shoot("edit")
user.click("Undo").click("K-space").click("Sweep λ")
shoot("tune")
user.click("Use this λ").choose("mode", "Swipe")
shoot("swipe")
user.click("Heart sample").click("Correct")
shoot("cine")
viewer.dims.set_current_step(0, 3)
user.choose("mode", "Flip").click("Flow vectors").click("x-t line")
QTest.qWait(100)
viewer.scene.camera.zoom *= 2.2
viewer.scene.camera.center = (115, 180)
shoot("flow")
viewer.close()
