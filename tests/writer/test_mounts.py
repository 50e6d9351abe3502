"""Cluster file systems and mounted buckets, imitated at the system calls in which they differ."""

import errno
import fcntl
import os

import pytest

import bale


def failing_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.ENOSYS])
def test_writing_and_appending_need_no_locks(monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing_with(number))
    bale.write("a.bale", [1])
    bale.write("a.bale", [2], append=True)
    assert list(bale.open("a.bale")) == [1, 2]


def test_a_mount_that_cannot_rename_is_refused_before_the_first_record(monkeypatch):
    monkeypatch.setattr(os, "replace", failing_with(errno.ENOSYS))
    with pytest.raises(OSError, match="cannot rename"):
        bale.Writer("a.bale")
    assert os.listdir() == []


def test_the_staging_folder_is_removed_only_after_its_lock_is_closed(monkeypatch):
    """NFS keeps a deleted file in its folder for as long as the file is open."""
    rmdir = os.rmdir

    def nfs_rmdir(path):
        for descriptor in os.listdir("/dev/fd"):
            if os.path.realpath(f"/dev/fd/{descriptor}").startswith(os.path.realpath(path)):
                raise OSError(errno.ENOTEMPTY, "Directory not empty")
        rmdir(path)

    monkeypatch.setattr(os, "rmdir", nfs_rmdir)
    bale.write("a.bale", [1])
    assert os.listdir() == ["a.bale"]
