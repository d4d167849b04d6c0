"""The one scheduler under `correct`, `mcmr batch` and the workbench."""
