"""A dataset on its way to a name: the checks before, and the commit after."""

import contextlib
import os
import stat
from dataclasses import replace
from typing import Any

from bale.formats.base.format import WritesDirectories
from bale.formats.base.writer import StagedShard
from bale.io.paths import LocalPath, Path
from bale.io.shard_names import ShardName, is_set_name, split_at_suffix, written_members
from bale.io.staging import Staging, staged_name
from bale.writer.compaction import pack
from bale.writer.part import PartWriter
from bale.writer.table_part import part_in
from bale.writer.target import Target


def followed(dest: Path) -> Path:
    """What `dest` links to. Renaming onto a link would replace the link and leave the data behind it stale."""
    if isinstance(dest, LocalPath) and dest.name in (".", ".."):
        return LocalPath(dest.canonical)
    return LocalPath(dest.canonical) if isinstance(dest, LocalPath) and os.path.islink(dest.path) else dest


def files_under(dest: Path) -> list[str]:
    """The names in the parent of `dest` that make up the dataset there now, the first shard first."""
    return [dest.name] if dest.exists() else written_members(dest.name, dest.parent.names())


def real_files_under(dest: Path) -> set[str]:
    return {(dest.parent / name).canonical for name in files_under(dest)}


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
        self._shards_kept = 0
        if self._appends and isinstance(target.format, WritesDirectories):
            self.target = replace(target, options=target.format.continued(self.dest, target.options))

    @classmethod
    def begin(
        cls, dest: Path, target: Target, overwrite: bool, append: bool = False, *, keeps_parts: bool = False
    ) -> "Output":
        if is_set_name(dest.name):
            raise ValueError(f"{dest}: to write shards, give a plain name and shard_size")
        if str(dest).startswith(("http://", "https://")):
            raise ValueError(f"{dest}: bale cannot write to a web server")
        staging = Staging(followed(dest))
        refuse_if_flushed(staging)
        try:
            output = cls(staging, target, overwrite, append)
            output._restrict_permissions(output.files_to_replace())
            if staging.token:
                staging.take_over()
                refuse_if_flushed(staging)  # Another writer may have begun to commit meanwhile.
            if not keeps_parts:
                staging.clear()
            staging.describe(output.description())
        except BaseException:
            staging.release() if (staging.folder / "job").exists() or staging.was_flushed else staging.discard()
            raise
        return output

    def description(self) -> dict[str, Any]:
        return {"target": self.target.description(), "overwrite": self._overwrite, "append": self._appends}

    def files_to_replace(self) -> list[str]:
        """The files that a commit would replace, from the parent of `dest`. Without the first, the rest do not open."""
        dest, format = self.dest, self.target.format
        if isinstance(format, WritesDirectories):
            if dest.exists() and not dest.is_directory():
                raise FileExistsError(f"{dest} is a file, but {format.name} needs a directory")
            if self._appends or not dest.names():
                return []
            self._check_may_overwrite(dest)
            return [f"{dest.name}/{name}" for name in format.files_in(dest)]
        if dest.is_directory():
            raise IsADirectoryError(f"{dest} is a directory. Name a file inside it")
        existing = files_under(dest)
        if self.target.is_sharded and existing == [dest.name]:
            # While the file stands, the dataset opens as that.
            existing = [*written_members(dest.name, dest.parent.names()), dest.name]
        if existing:
            self._check_may_overwrite(dest.parent / existing[0])
        return existing

    def _check_may_overwrite(self, place: Path) -> None:
        if not self._overwrite:
            raise FileExistsError(f"{place} exists. Pass overwrite=True to replace it")

    def _restrict_permissions(self, existing: list[str]) -> None:
        """Whoever may not read the old records may not read the staged ones."""
        folder = self.staging.folder
        if existing and isinstance(folder, LocalPath):
            with contextlib.suppress(OSError):
                old = os.stat((self.dest.parent / existing[0]).canonical).st_mode
                barred = (0 if old & stat.S_IRGRP else stat.S_IRWXG) | (0 if old & stat.S_IROTH else stat.S_IRWXO)
                os.chmod(folder.path, os.stat(folder.path).st_mode & ~barred)

    def part(self, key: int | str = 0) -> PartWriter:
        return part_in(self.staging.folder, self.target, f"{key}{self.staging.token}")

    def keep(self, part: PartWriter) -> None:
        if self.target.format.writes_whole_shards:
            self.staging.keep({**self.description(), "shards": [shard.as_note() for shard in part.shards]})
        elif self._shards_kept != part.shards_begun:
            self.staging.keep({**self.description(), "begun": part.shards_begun})
            self._shards_kept = part.shards_begun

    def commit(self, shards: list[StagedShard]) -> None:
        commit_together([(self, shards)])

    def _plan(self, shards: list[StagedShard], is_alone: bool) -> tuple[list[str], list[tuple[str, str]]]:
        """The old files to remove, and the staged files to move."""
        self.staging.check_holds([shard.name for shard in shards])
        shards = pack(shards, self.staging.folder, self.target)
        existing = self.files_to_replace()
        if isinstance(self.target.format, WritesDirectories):
            moves, in_the_way = self._moves_into_directory(self.target.format, shards)
            removals = existing + [name for name in in_the_way if name not in existing]
        else:
            moves = self._moves(shards)
            # One file in place of another is replaced at a stroke.
            removals = [] if is_alone and existing == [final for _, final in moves] and len(moves) == 1 else existing
        old = {name: self.dest.parent / name for name in existing}
        for staged, final in moves:
            model = old.get(final) or (old[existing[-1]] if existing else self.dest.parent / final)
            (self.staging.folder / staged).take_permissions_of(model)
        return removals, moves

    def _moves(self, shards: list[StagedShard]) -> list[tuple[str, str]]:
        names = [self.dest.name]
        if self.target.is_sharded:
            stem, suffix = split_at_suffix(self.dest.name, self.target.format.suffixes)
            names = [str(ShardName(stem, number, len(shards), suffix)) for number in range(len(shards))]
        return [(shard.name, name) for shard, name in zip(shards, names, strict=True)][::-1]

    def _moves_into_directory(
        self, format: WritesDirectories, shards: list[StagedShard]
    ) -> tuple[list[tuple[str, str]], list[str]]:
        shards = [shard for shard in shards if shard.records]
        limits = self.target.max_records, self.target.max_bytes
        options = replace(self.target.options, extra={**self.target.options.extra, "limits": limits})
        plan = format.arrange(self.dest, shards, options, self._appends)
        index = staged_name(f"index{self.staging.token}", 0)
        (self.staging.folder / index).write_bytes(plan.index)
        moves = [*zip((shard.name for shard in shards), plan.names, strict=True), (index, plan.index_name)]
        inside = f"{self.dest.name}/"
        return [(staged, inside + name) for staged, name in moves], [inside + name for name in plan.in_the_way]

    def abandon(self) -> None:
        if self.staging.was_flushed:
            self.staging.release()
        else:
            self.staging.discard()


def commit_together(outputs: list[tuple[Output, list[StagedShard]]]) -> None:
    """Commit several datasets, so that no new one ever stands beside an old one.

    Whatever can fail for a reason in the data happens first. Then all old files go, and then the new ones arrive. After
    a crash in between, `bale repair` finishes each dataset.
    """
    is_alone = len(outputs) == 1
    plans = [(output, *output._plan(shards, is_alone)) for output, shards in outputs]
    for done, (output, removals, moves) in enumerate(plans):
        try:
            output.staging.prepare(removals, moves, always_plans=not is_alone)
        except BaseException:
            for earlier, _, _ in plans[:done]:
                earlier.staging.remove_plan()
            raise
    for output, removals, _ in plans:
        output.staging.remove_old(removals)
    for output, _, moves in plans:
        output.staging.move_new(moves)
        if output.target.is_directory:
            output.dest.parent.sync()
