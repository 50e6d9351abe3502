"""Reads `.nv-meta/split.yaml`, in which Megatron Energon assigns the shards of a WebDataset to splits."""

from bale.errors import FormatError
from bale.formats.base.text import decode_text
from bale.io.paths import Path
from bale.io.split_names import SplitChoice

META_FOLDER = ".nv-meta"
_MAX_EXPANSIONS = 1_000_000


def split_file(directory: Path) -> Path | None:
    names = (directory / META_FOLDER).names()
    return next((directory / META_FOLDER / name for name in ("split.yaml", "split.json") if name in names), None)


def chosen_shards(file: Path, choice: SplitChoice) -> list[str]:
    """Return the relative paths of the shards in the chosen splits, without those that the file excludes."""
    import bracex
    import yaml  # Slow to import.

    def expand(patterns: list[str] | None) -> list[str]:
        if isinstance(patterns, str):
            patterns = [patterns]
        return [name for pattern in patterns or [] for name in bracex.expand(pattern, limit=_MAX_EXPANSIONS)]

    try:
        document = yaml.safe_load(decode_text(file.read_bytes()))
        excluded = set(expand(document.get("exclude")))
        parts = {str(split): expand(patterns) for split, patterns in document["split_parts"].items()}
    except (
        *(yaml.YAMLError, bracex.ExpansionLimitException),
        *(ValueError, LookupError, TypeError, AttributeError, RecursionError),
    ) as error:
        detail = " ".join(str(error).split())
        cause = f"Energon's list of splits cannot be read ({detail:.200}). Correct it, or open the shards with a glob"
        raise FormatError(cause, path=str(file)) from None

    splits = {split: [shard for shard in shards if shard not in excluded] for split, shards in parts.items() if shards}
    all_shards = list(dict.fromkeys(shard for shards in splits.values() for shard in shards))
    chosen = choice.select(all_shards, splits)
    if not chosen:
        raise FormatError("the split has no shards. Choose another with split=", path=str(file))
    prefixes = tuple(f"{shard}/" for shard in chosen)
    if samples := sorted(name for name in excluded if name.startswith(prefixes)):
        raise FormatError(
            f"single samples are excluded, such as {samples[0]!r}, and bale can exclude only whole shards. "
            "Open the shards with a glob, and filter the records by `__key__`",
            path=str(file),
        )
    return chosen
