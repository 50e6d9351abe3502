"""Pickles read as data. Nothing that a pickle names is imported or called."""
