"""Records and their statistics for people to look at: as lines of text, and as a page."""
