"""The front ends: the command, the workbench and its widgets."""
