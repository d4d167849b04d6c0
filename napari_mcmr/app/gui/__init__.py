"""The napari plugin: thin widgets over the Qt-free `workbench`."""

PLUGIN, WIDGET = "napari-mcmr", "Workbench"

TAG = "mcmr"
"""Key of a layer's metadata under which its `Workbench` travels to the widget."""
