"""Pictures and plots, for the report and the widgets alike."""
