"""Presentation of records and statistics, for the terminal and as HTML.

`value_text` summarizes values and `stats_text` describes the result of `bale.stats`; the terminal and the page both use
them. `page` renders records as one self-contained HTML page, to which `charts` adds statistics. All text that comes
from a dataset passes through `markup`, which escapes it.
"""
