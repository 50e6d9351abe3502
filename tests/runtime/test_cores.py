from pathlib import Path

import pytest

from bale.runtime import cores

V1 = "3:cpuset:/other\n2:cpu,cpuacct:/docker/a\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "max 100000"}, None),
        ("0::/pod/a\n", {"pod/a/cpu.max": "800000 100000", "pod/cpu.max": "50000 100000"}, 1),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_the_smallest_of_a_group_and_its_ancestors(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert cores.cpu_quota(str(tmp_path)) == expected


def test_threads_and_workers_follow_the_quota(monkeypatch):
    monkeypatch.setattr(cores, "cpu_quota", lambda: 1)
    assert (cores.core_count(), cores.reading_threads()) == (1, 1)
