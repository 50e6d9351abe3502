"""Describes a dataset without reading it, so that a resumed build can tell whether it has the same one."""

from itertools import islice
from typing import Any

from bale.engine import engine
from bale.ops.fingerprints import fingerprint
from bale.schema.field import schema_to_json
from bale.views.files import Files, leaves_of
from bale.views.map import Map
from bale.views.slice import limited, without_slice
from bale.views.view import View


def file_identities(files: Files) -> list[Any] | None:
    """Return facts that change whenever the files do, or None if changes cannot be detected."""
    if files.pipe:
        return None
    if files.shards.starts is not None:
        return files.shards.identity()
    # `ShardList.identity` would count the records, which for a compressed file takes a pass of its own.
    identities = [shard.file.identity for shard in files.shards]
    return None if None in identities else identities


def describe_source(view: View) -> dict[str, Any]:
    ordered, span = without_slice(view)
    facts: list[Any] = [ordered.describe(), repr(span), len(view) if view.knows_length else None]
    facts += [(own.info.fields, own.info.schema and schema_to_json(own.info.schema)) for own in view.walk()]
    facts += [
        (file_identities(files), files.info.options.raw, dict(files.info.options.extra)) for files in leaves_of(view)
    ]
    # Views that rename or drop fields are in no description, but they show in a record.
    unmapped = next((own for own in view.walk() if not own.info.is_mapped), None)
    if unmapped is not None and not view.pipe and not view.info.options.damage.skips:
        facts += [record for block in islice(engine.blocks(limited(unmapped, 0, 1)), 1) for record in block.records()]
    return {"dataset": fingerprint(facts)}


def functions_in(view: View) -> tuple[Any, ...]:
    """Return the user's functions that reading the view calls."""
    return tuple(function.call for own in view.walk() if isinstance(own, Map) for function in own.functions)
