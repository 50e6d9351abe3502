"""A dataset on its way to a name: the checks before, and the commit after."""

import os
from dataclasses import replace
from typing import Any

from bale.shards.format import WritesDirectories
from bale.shards.writing import StagedShard
from bale.storage.places import LocalPlace, Place
from bale.storage.shard_names import ShardName, members_of, names_whole_set
from bale.storage.staging import Staging
from bale.writer.packing import pack
from bale.writer.part import PartWriter
from bale.writer.target import Target


def followed(dest: Place) -> Place:
    """What `dest` links to. Renaming onto a link would replace the link and leave the data behind it stale."""
    if isinstance(dest, LocalPlace) and dest.name in (".", ".."):
        return LocalPlace(dest.canonical)
    return LocalPlace(dest.canonical) if isinstance(dest, LocalPlace) and os.path.islink(dest.path) else dest


def files_under(dest: Place) -> list[str]:
    """The names in the parent of `dest` that make up the dataset there now, the first shard first."""
    return [dest.name] * dest.exists() + members_of(dest.name, dest.parent.names())


def refuse_if_flushed(staging: Staging) -> None:
    if staging.was_flushed:
        staging.release()
        raise FileExistsError(
            f"{staging.dest}: an interrupted writer left records that it had flushed. "
            f"Save them with `bale repair {staging.dest}`, or delete {staging.folder}"
        )


class Output:
    """Holds the staging directory from the start until `commit` or `abandon`."""

    def __init__(self, staging: Staging, target: Target, overwrite: bool, append: bool = False) -> None:
        self.staging, self.target, self._overwrite = staging, target, overwrite
        self.dest = staging.dest
        self._appends = append and bool(self.dest.names())
        if self._appends and isinstance(target.format, WritesDirectories):
            self.target = replace(target, options=target.format.continued(self.dest, target.options))

    @classmethod
    def begin(
        cls, dest: Place, target: Target, overwrite: bool, append: bool = False, *, keeps_parts: bool = False
    ) -> "Output":
        if names_whole_set(dest.name):
            raise ValueError(f"{dest}: to write shards, give a plain name and shard_size")
        if str(dest).startswith(("http://", "https://")):
            raise ValueError(f"{dest}: bale cannot write to a web server")
        staging = Staging(followed(dest))
        refuse_if_flushed(staging)
        try:
            output = cls(staging, target, overwrite, append)
            output.check_vacancy()
            if not keeps_parts:
                staging.clear()
            staging.describe(output.description())
        except BaseException:
            staging.release() if (staging.folder / "job").exists() else staging.discard()
            raise
        return output

    def description(self) -> dict[str, Any]:
        return {"target": self.target.description(), "overwrite": self._overwrite, "append": self._appends}

    def check_vacancy(self) -> list[str]:
        """The files that a commit would replace."""
        if self.target.is_directory:
            if self.dest.exists() and not self.dest.is_directory():
                raise FileExistsError(f"{self.dest} is a file, but {self.target.format.name} needs a directory")
            existing = [self.dest.name] if self.dest.names() and not self._appends else []
        elif self.dest.is_directory():
            raise IsADirectoryError(f"{self.dest} is a directory. Name a file inside it")
        else:
            existing = files_under(self.dest)
        if existing and not self._overwrite:
            raise FileExistsError(f"{self.dest.parent / existing[0]} exists. Pass overwrite=True to replace it")
        return existing

    def part(self, key: int | str = 0) -> PartWriter:
        return PartWriter.into(self.staging.folder, self.target, key)

    def keep(self, shards: list[StagedShard]) -> None:
        if self.target.format.writes_whole_shards:
            self.staging.keep({**self.description(), "shards": [shard.as_note() for shard in shards]})
        elif self.staging.was_flushed:
            self.staging.folder.sync()
        else:
            self.staging.keep(self.description())

    def commit(self, shards: list[StagedShard]) -> None:
        shards = pack(shards, self.staging.folder, self.target)
        existing = self.check_vacancy()
        if isinstance(self.target.format, WritesDirectories):
            self._commit_directory(self.target.format, shards)
            return
        names = [self.dest.name]
        if self.target.is_sharded:
            stem, suffix = self._split_name()
            names = [str(ShardName(stem, number, len(shards), suffix)) for number in range(len(shards))]
        # With its first shard gone, the old set no longer opens. Its other shards are replaced or removed.
        replaced = set(names if len(names) == 1 else names[1:])
        removals = sorted((name for name in existing if name not in replaced), key=lambda name: name == self.dest.name)
        self.staging.commit(removals, [(shard.name, name) for shard, name in zip(shards, names, strict=True)][::-1])

    def _commit_directory(self, format: WritesDirectories, shards: list[StagedShard]) -> None:
        shards = [shard for shard in shards if shard.records]
        options = replace(
            self.target.options,
            extra={**self.target.options.extra, "limits": (self.target.max_records, self.target.max_bytes)},
        )
        plan = format.arrange(self.dest, shards, options, self._appends)
        (self.staging.folder / "index").write_bytes(plan.index)
        moves = [*zip((shard.name for shard in shards), plan.names, strict=True), ("index", plan.index_name)]
        inside = f"{self.dest.name}/"
        self.staging.commit(
            [inside + name for name in plan.removals], [(staged, inside + name) for staged, name in moves]
        )
        self.dest.parent.sync()

    def _split_name(self) -> tuple[str, str]:
        parts = self.dest.name.split(".")
        known = (at for at, part in enumerate(parts) if at and part.lower() in self.target.format.suffixes)
        at = next(known, max(len(parts) - 1, 1))
        return ".".join(parts[:at]), "".join(f".{part}" for part in parts[at:])

    def abandon(self) -> None:
        if self.staging.was_flushed:
            self.staging.release()
        else:
            self.staging.discard()
