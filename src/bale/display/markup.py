"""Text from the data, made safe for a page."""

import html
import re

# Controls, lone surrogates, and the marks that turn the direction of what follows.
_UNSHOWABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def text(value: str) -> str:
    return html.escape(_UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], value.replace("\r\n", "\n")))
