"""Where pickles from the first release look for `Ragged`."""
