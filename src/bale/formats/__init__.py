"""One package or module for each format. No format imports another; what they share is in the modules here."""
