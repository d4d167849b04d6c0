"""The workbench without Qt: its state, edits, undo and background jobs. The widgets only show it."""
