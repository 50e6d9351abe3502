"""The transaction that writes shards into a staging folder, and gives them their final names when it commits.

This module decides which old files a commit removes and which staged files it moves. `bale.io.staging` carries that
plan out, in a way that can be finished after a crash.
"""

import contextlib
import os
import stat
from dataclasses import replace
from typing import Any, NamedTuple, Self

from bale.errors import DestinationExistsError
from bale.formats.base.format import ArrangesShards, AssemblesFiles, WritesDirectories, WritesPairs
from bale.formats.base.writer import StagedShard, WriteOptions
from bale.io.paths import LocalPath, Path
from bale.io.retry import cleaning_up
from bale.io.shard_names import ShardName, is_set_name, pair_names, split_at_suffix, written_members
from bale.io.sinks import Sink
from bale.io.staging import Staging, staged_name
from bale.writer.compaction import compact
from bale.writer.destination import existing_files, follow_link, refuse_if_flushed
from bale.writer.part import PartWriter
from bale.writer.table_part import direct_key, new_part
from bale.writer.target import Target
from bale.writer.transaction import Transaction


class _CommitPlan(NamedTuple):
    """The old files to remove, and (staged, final) names to move. Old and final names are relative to `dest.parent`."""

    removals: list[str]
    moves: list[tuple[str, str]]


class StagedTransaction(Transaction):
    """Takes any number of parts, which other processes may write into `staging.folder` with `new_part`.

    `begin` starts a new transaction. The constructor adopts a staging folder as it is, which a repair needs.
    """

    def __init__(self, staging: Staging, target: Target, overwrite: bool, append: bool = False) -> None:
        self.staging, self.target, self._overwrite = staging, target, overwrite
        self.dest, self.name = staging.dest, str(staging.dest)
        self._appends = append and bool(self.dest.names())
        self._shards_at_checkpoint = 0
        if self._appends and isinstance(target.format, WritesDirectories):
            self.target = replace(target, options=target.format.continued(self.dest, target.options))

    @classmethod
    def begin(
        cls, dest: Path, target: Target, overwrite: bool, append: bool = False, *, keeps_parts: bool = False
    ) -> Self:
        """Lock `dest` and check that it may be written. With `keeps_parts`, an earlier run's staged files stay."""
        if is_set_name(dest.name):
            raise ValueError(f"{dest}: to write shards, give a plain name and shard_size")
        if str(dest).startswith(("http://", "https://")):
            raise ValueError(f"{dest}: bale cannot write to a web server")
        staging = Staging(follow_link(dest))
        refuse_if_flushed(staging)
        try:
            transaction = cls(staging, target, overwrite, append)
            transaction.name = str(dest)
            transaction._restrict_permissions(transaction.files_to_replace())
            if staging.token:
                staging.take_over()
                refuse_if_flushed(staging)  # Another writer may have begun to commit meanwhile.
            staging.check_can_rename()
            if not keeps_parts:
                staging.clear()
            staging.describe(transaction._description())
        except BaseException:
            if (staging.folder / "job").exists() or staging.was_flushed:
                staging.release()  # The folder holds work that can still be resumed or repaired.
            else:
                staging.discard()
            raise
        return transaction

    def part(self, key: int | str = 0) -> PartWriter:
        """Return the writer of a dataset's only part, whose staged shards have `key` in their names."""
        folder = self.staging.folder
        return new_part(folder, self.target, f"{direct_key(folder, self.target)}{key}{self.staging.token}")

    def checkpoint(self, part: PartWriter) -> None:
        if self.dest.is_remote:
            raise ValueError("An object store takes a dataset only when it is complete, so it cannot be flushed")
        part.flush()
        self.keep_for_repair(part)

    def keep_for_repair(self, part: PartWriter) -> bool:
        if self.target.format.writes_whole_shards:
            self.staging.keep({**self._description(), "shards": [shard.as_note() for shard in part.shards]})
        elif self._shards_at_checkpoint != part.shards_begun:
            self.staging.keep({**self._description(), "begun": part.shards_begun})
            self._shards_at_checkpoint = part.shards_begun
        return True

    def commit(self, shards: list[StagedShard]) -> None:
        commit_together([(self, shards)])

    def abort(self) -> None:
        with cleaning_up():
            if self.staging.was_flushed:
                self.staging.release()
            else:
                self.staging.discard()

    def files_to_replace(self) -> list[str]:
        """Return the files that a commit would replace, relative to `dest.parent`, or raise if it may not do so.

        Once the first of them has been removed, the others no longer open as a dataset.
        """
        dest, format = self.dest, self.target.format
        if isinstance(format, WritesDirectories):
            if dest.exists() and not dest.is_directory():
                raise FileExistsError(f"{dest} is a file, but {format.name} needs a directory")
            if self._appends or not dest.names():
                return []
            self._check_may_overwrite(dest)
            return [f"{dest.name}/{name}" for name in format.files_in(dest)]
        if isinstance(format, WritesPairs):
            return self._pairs_to_replace()
        if dest.is_directory():
            raise IsADirectoryError(f"{dest} is a directory. Name a file inside it")
        existing = existing_files(dest)
        if self.target.is_sharded and existing == [dest.name]:
            # The single file goes last, because it hides any old shards of the same name for as long as it exists.
            existing = [*written_members(dest.name, dest.parent.names()), dest.name]
        if existing:
            self._check_may_overwrite(dest.parent / existing[0])
        return existing

    def _pairs_to_replace(self) -> list[str]:
        folder, existing = self.dest.parent, []
        for name in pair_names(self.dest.name):
            if (folder / name).is_directory():
                raise IsADirectoryError(f"{folder / name} is a directory. Name a file inside it")
            existing += written_members(name, folder.names()) + ([name] if (folder / name).exists() else [])
        if existing:
            self._check_may_overwrite(folder / existing[0])
        return existing

    def _check_may_overwrite(self, path: Path) -> None:
        if not self._overwrite:
            raise DestinationExistsError(path)

    def _description(self) -> dict[str, Any]:
        """Return what `bale repair` needs in order to finish this transaction."""
        return {"target": self.target.description(), "overwrite": self._overwrite, "append": self._appends}

    def _restrict_permissions(self, existing: list[str]) -> None:
        """Close the staging folder to users who may not read the old records."""
        folder = self.staging.folder
        if existing and isinstance(folder, LocalPath):
            with contextlib.suppress(OSError):
                old_mode = os.stat((self.dest.parent / existing[0]).canonical).st_mode
                denied = 0 if old_mode & stat.S_IRGRP else stat.S_IRWXG
                denied |= 0 if old_mode & stat.S_IROTH else stat.S_IRWXO
                os.chmod(folder.path, os.stat(folder.path).st_mode & ~denied)

    def _plan(self, shards: list[StagedShard], is_alone: bool) -> _CommitPlan:
        """Compact the shards and plan the commit. `is_alone` is False if other datasets are committed with this one."""
        self.staging.check_holds([shard.name for shard in shards])
        format = self.target.format
        if isinstance(format, AssemblesFiles):
            moves = self._assemble(format, shards or new_part(self.staging.folder, self.target, "empty").finish())
            existing = self.files_to_replace()
            plan = _CommitPlan(existing, moves)
        elif isinstance(format, WritesPairs):
            moves = self._write_pairs(format, shards)
            existing = self.files_to_replace()
            plan = _CommitPlan(existing, moves)
        else:
            shards = compact(shards, self.staging.folder, self.target)
            existing = self.files_to_replace()
            if isinstance(format, ArrangesShards):
                plan = self._plan_directory(format, shards, existing)
            else:
                plan = self._plan_files(shards, existing, is_alone)
        replaced = set(existing)
        for staged, final in plan.moves:
            # A file with a new name gets the permissions of the last old file.
            model = existing[-1] if existing and final not in replaced else final
            (self.staging.folder / staged).take_permissions_of(self.dest.parent / model)
        return plan

    def _plan_files(self, shards: list[StagedShard], existing: list[str], is_alone: bool) -> _CommitPlan:
        names = [self.dest.name]
        if self.target.is_sharded:
            stem, suffix = split_at_suffix(self.dest.name, self.target.format.suffixes)
            names = [str(ShardName(stem, number, len(shards), suffix)) for number in range(len(shards))]
        # The first shard moves last, since the set does not open without it.
        moves = [(shard.name, name) for shard, name in zip(shards, names, strict=True)][::-1]
        # One rename replaces a single file atomically, so nothing needs to be removed first.
        is_one_rename = is_alone and len(names) == 1 and existing == names
        return _CommitPlan([] if is_one_rename else existing, moves)

    def _options_with_limits(self) -> WriteOptions:
        limits = self.target.max_records, self.target.max_bytes
        return replace(self.target.options, extra={**self.target.options.extra, "limits": limits})

    def _assemble(self, format: AssemblesFiles, shards: list[StagedShard]) -> list[tuple[str, str]]:
        """Let the format write its files into the staging folder, and return their moves."""
        staged: dict[str, str] = {}

        def create(name: str) -> Sink:
            staged[name] = staged_name(f"file{self.staging.token}", len(staged))
            return (self.staging.folder / staged[name]).create()

        names = format.assemble(self.staging.folder, shards, self._options_with_limits(), create)
        return [(staged[name], f"{self.dest.name}/{name}") for name in names]

    def _write_pairs(self, format: WritesPairs, shards: list[StagedShard]) -> list[tuple[str, str]]:
        """Let the format write its pairs into the staging folder, and return their moves."""
        staged: list[str] = []

        def create() -> Sink:
            staged.append(staged_name(f"file{self.staging.token}", len(staged)))
            return (self.staging.folder / staged[-1]).create()

        format.write_pairs(self.staging.folder, shards, self._options_with_limits(), create)
        names, count = [pair_names(self.dest.name)[0]], len(staged) // 2
        if self.target.is_sharded:
            names = [str(ShardName(names[0].removesuffix(".idx"), number, count, ".idx")) for number in range(count)]
        data_moves = [(data, pair_names(name)[1]) for data, name in zip(staged[::2], names, strict=True)]
        # The first index moves last, since the set does not open without it.
        return data_moves + list(zip(staged[1::2], names, strict=True))[::-1]

    def _plan_directory(self, format: ArrangesShards, shards: list[StagedShard], existing: list[str]) -> _CommitPlan:
        shards = [shard for shard in shards if shard.records]
        directory = format.arrange(self.dest, shards, self._options_with_limits(), self._appends)
        index = staged_name(f"index{self.staging.token}", 0)
        (self.staging.folder / index).write_bytes(directory.index)
        prefix = f"{self.dest.name}/"
        moves = [(shard.name, prefix + name) for shard, name in zip(shards, directory.names, strict=True)]
        moves.append((index, prefix + directory.index_name))
        strays = [prefix + name for name in directory.stray_files]
        return _CommitPlan(existing + [name for name in strays if name not in existing], moves)


def _commit_uploads(plans: list[tuple[StagedTransaction, _CommitPlan]]) -> None:
    """Commit datasets that were staged locally for one store, which takes all changes in one step."""
    removals, uploads = [], []
    for transaction, plan in plans:
        folder = transaction.dest.parent
        removals += [folder / name for name in plan.removals]
        uploads += [(transaction.staging.folder / staged, folder / final) for staged, final in plan.moves]
    plans[0][0].dest.commit_files(removals, uploads)
    for transaction, _ in plans:
        transaction.staging.discard()


def commit_together(transactions: list[tuple[StagedTransaction, list[StagedShard]]]) -> None:
    """Commit several datasets, so that a new one never exists beside an old one.

    Everything that can fail because of the data happens first. Then all old files are removed, and only then are the
    new ones moved in. After a crash in between, `bale repair` finishes each dataset.
    """
    is_alone = len(transactions) == 1
    plans = [(transaction, transaction._plan(shards, is_alone)) for transaction, shards in transactions]
    if transactions and all(own.dest.is_remote and not own.staging.folder.is_remote for own, _ in transactions):
        _commit_uploads(plans)
        return
    for position, (transaction, plan) in enumerate(plans):
        try:
            transaction.staging.prepare(plan.removals, plan.moves, always_plans=not is_alone)
        except BaseException:
            for earlier, _ in plans[:position]:
                earlier.staging.remove_plan()
            raise
    for transaction, plan in plans:
        transaction.staging.remove_old(plan.removals)
    for transaction, plan in plans:
        transaction.staging.move_new(plan.moves)
        if transaction.target.is_directory:
            transaction.dest.parent.sync()
