"""`unique`: the first record with each key."""

import numpy as np

from bale.views.keys import By, first_rows
from bale.views.select import Select
from bale.views.view import Context, View


def unique(view: View, context: Context, by: By) -> View:
    is_first = np.zeros(len(view), bool)
    for start, firsts in first_rows(view, context, by):
        is_first[start : start + len(firsts)] = firsts == np.arange(start, start + len(firsts))
    return Select(view, np.flatnonzero(is_first))
