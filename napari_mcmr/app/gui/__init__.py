"""The napari plugin: thin widgets over the Qt-free `workbench`."""

import os

# Without this name, Qt reads the program's arguments for every new X11 window, and PyQt5 5.15.13 has lost
# them by then: napari can crash as it adds a vectors layer.
os.environ.setdefault("RESOURCE_NAME", "napari")

PLUGIN, WIDGET = "napari-mcmr", "Workbench"

TAG = "mcmr"
"""Key of a layer's metadata under which its `Workbench` travels to the widget."""
