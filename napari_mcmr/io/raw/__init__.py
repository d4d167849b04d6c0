"""From a reader's rows to scans, in the same way for every format."""
