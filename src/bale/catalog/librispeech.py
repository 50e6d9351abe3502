"""LibriSpeech's layout: `SUBSET/SPEAKER/CHAPTER/` holds audio files, and a `.trans.txt` file with a line for each."""

import posixpath
import re
from typing import Any

from bale.catalog.listing import folder_of
from bale.errors import NOT_UTF8, CorruptError
from bale.formats.base.text import decode_text
from bale.io.paths import Path
from bale.io.remote import MAX_REQUESTS, map_concurrently
from bale.io.split_names import split_of_path


def is_transcript(path: str) -> bool:
    return path.endswith(".trans.txt")


def subset_split(path: str) -> str | None:
    """Return the split that the folders of an audio file name, such as `validation` for `dev-clean`."""
    return split_of_path(folder_of(path))


def read_transcripts(directory: Path, paths: list[str]) -> dict[str, dict[str, Any]]:
    """Return the fields of each utterance, by the path of its audio file without the suffix."""

    def read(path: str) -> str:
        try:
            return decode_text((directory / path).read_bytes())
        except UnicodeError:
            raise CorruptError(f"the transcript {NOT_UTF8}", path=str(directory / path)) from None

    utterances = {}
    for path, text in zip(
        paths, map_concurrently(read, paths, MAX_REQUESTS if directory.is_remote else 0), strict=True
    ):
        for name, words in re.findall(r"(\S+)[ \t]*([^\r\n]*)", text):
            fields: dict[str, Any] = {"text": words.rstrip(), "id": name}
            if numbers := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})-[0-9]+", name):
                fields |= {"speaker_id": int(numbers[1]), "chapter_id": int(numbers[2])}
            utterances[posixpath.join(folder_of(path), name)] = fields
    return utterances
