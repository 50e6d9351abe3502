"""Escaping of text from a dataset for use in HTML."""

import html
import re

# Control characters, lone surrogates, and the bidirectional marks that would reorder the text after them.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escape_html(value: str) -> str:
    """Escape `value` for HTML, and show invisible or misleading characters as backslash escapes."""
    visible = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], value.replace("\r\n", "\n"))
    return html.escape(visible)
