"""What everything else passes around: scans, motion, settings and results. No algorithm lives here."""
