"""The methods. They compute; they read no files and give no verdicts."""
