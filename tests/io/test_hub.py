"""Reading and writing hf:// URLs, with a Hub on loopback."""

import base64
import json
import re
import time
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from servers import serving

import bale

ROWS = [{"id": number} for number in range(4)]
URL = "hf://datasets/owner/name"


class Repository:
    """One repository, whose files are in the folder `repo`. `failures` has the responses to give first, by call."""

    def __init__(self):
        self.root, self.calls, self.commits, self.failures = Path("repo").absolute(), [], [], {}
        self.root.mkdir()

    def put(self, name, data):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(data)

    def __call__(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        match = re.fullmatch(r"(?:/api)?/datasets/owner/name(?:/([\w-]+)/\w+/?(.*))?", request.name)
        if not match:
            return request.reply(401, X_Error_Code="RepoNotFound")
        kind, inner = match[1] or "revision", match[2] or ""
        self.calls.append((kind, inner))
        if self.failures.get(kind):
            status, headers = self.failures[kind].pop()
            return request.reply(status, **headers)
        if kind == "resolve":
            return request.send_file(self.root / inner)
        if kind == "tree" and not (self.root / inner).is_dir():
            return request.reply(404, X_Error_Code="EntryNotFound")
        answer = getattr(self, "_" + kind.replace("-", "_"))(request, inner, body)
        return request.reply(200, json.dumps(answer).encode(), Content_Type="application/json")

    def _revision(self, request, inner, body):
        return {"id": "owner/name", "sha": f"{len(self.commits):040}"}

    def _tree(self, request, inner, body):
        is_deep = request.query.get("recursive", [""])[0].lower() == "true"
        return [self._entry(path) for path in (self.root / inner).glob("**/*" if is_deep else "*")]

    def _paths_info(self, request, inner, body):
        wanted = parse_qs(body.decode())["paths"]
        return [self._entry(self.root / name) for name in wanted if (self.root / name).exists()]

    def _entry(self, path):
        return {
            "type": "file" if path.is_file() else "directory",
            "path": str(path.relative_to(self.root)),
            "size": path.stat().st_size,
            "oid": str(path.stat().st_mtime_ns),
        }

    def _preupload(self, request, inner, body):
        paths = [file["path"] for file in json.loads(body)["files"]]
        return {"files": [{"path": path, "uploadMode": "regular", "shouldIgnore": "ignored" in path} for path in paths]}

    def _commit(self, request, inner, body):
        operations = [(line["key"], line["value"]) for line in map(json.loads, body.splitlines()[1:])]
        for key, value in operations:
            if key == "file":
                self.put(value["path"], base64.b64decode(value["content"]))
            else:
                (self.root / value["path"]).unlink()
        self.commits.append(sorted(f"{'+' if key == 'file' else '-'}{value['path']}" for key, value in operations))
        # Old releases of huggingface_hub parse a full URL here only if it begins with HF_ENDPOINT.
        return {"commitUrl": "datasets/owner/name/commit/1", "commitOid": "1"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repository = Repository()
    with serving(repository) as server:
        repository.access = {"storage_options": {"endpoint": server.url, "token": "hf_secret"}}
        yield repository


def put_rows(hub, *names):
    for name in names:
        hub.put(name, "".join(f"{json.dumps(row)}\n" for row in ROWS).encode())


@pytest.mark.parametrize("layout", ["data_files: data/{}/*", "data_dir: data/{}", "data_files: data/{}/**"])
def test_only_the_chosen_config_is_listed(hub, layout):
    put_rows(hub, *(f"data/c{number}/a.jsonl" for number in range(40)))
    configs = "".join(f"- config_name: c{number}\n  {layout.format(f'c{number}')}\n" for number in range(40))
    hub.put("README.md", f"---\nconfigs:\n{configs}---\n".encode())
    assert list(bale.open(URL, config="c7", **hub.access)) == ROWS
    assert {inner for kind, inner in hub.calls if kind == "tree"} <= {"", "data", "data/c7"}


def test_many_folders_are_listed_together(hub):
    put_rows(hub, *(f"data/{number}/a.jsonl" for number in range(60)))
    hub.put("README.md", b"---\nconfigs:\n- config_name: default\n  data_files: data/*/*.jsonl\n---\n")
    assert len(bale.open(URL, **hub.access)) == 60 * len(ROWS)
    assert sum(kind == "tree" for kind, _ in hub.calls) < 20


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve"])
def test_the_rate_limit_is_waited_out(hub, kind):
    put_rows(hub, "a.jsonl")
    hub.failures[kind] = [(429, {"RateLimit": '"other";r=5;t=900, "api";r=0;t=1'})]
    started = time.monotonic()
    assert list(bale.open(URL, **hub.access)) == ROWS
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve"])
def test_a_server_error_is_retried(hub, kind):
    put_rows(hub, "a.jsonl")
    hub.failures[kind] = [(503, {"RateLimit": '"api";r=400;t=9000'})]
    assert list(bale.open(URL, **hub.access)) == ROWS


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve"])
def test_a_gated_repository_passes_on_its_message(hub, kind):
    put_rows(hub, "a.jsonl")
    hub.failures[kind] = [(403, {"X_Error_Code": "GatedRepo", "X_Error_Message": "You are not on the list."})] * 9
    with pytest.raises(PermissionError, match=r"gated.*You are not on the list.*hf auth login"):
        list(bale.open(URL, **hub.access))


def test_a_missing_repository_may_be_private(hub):
    for action in (bale.open, bale.Writer):
        with pytest.raises(FileNotFoundError, match="does not exist, or is private"):
            action("hf://datasets/owner/other/a.bale", **hub.access)


def test_a_dataset_is_written_and_replaced_in_one_commit_each(hub):
    bale.write(f"{URL}/data/a.jsonl", ROWS, shard_size=2, **hub.access)
    with pytest.raises(FileExistsError):
        bale.write(f"{URL}/data/a.jsonl", ROWS, **hub.access)
    hub.failures["commit"] = [(503, {})]
    bale.write(f"{URL}/data/a.jsonl", ROWS[:1], overwrite=True, **hub.access)
    shards = [f"data/a-0000{number}-of-00002.jsonl" for number in range(2)]
    assert hub.commits == [[f"+{name}" for name in shards], ["+data/a.jsonl", *(f"-{name}" for name in shards)]]
    assert list(bale.open(f"{URL}/data/a.jsonl", **hub.access)) == ROWS[:1]
    assert not list(Path("cache/bale/uploads").iterdir())


def test_a_conversion_by_workers_is_one_commit(hub):
    bale.write("a.bale", ROWS, shard_size=2)
    bale.convert("a.bale", f"{URL}/mds", format="mds", workers=2, **hub.access)
    assert len(hub.commits) == 1
    assert list(bale.open(f"{URL}/mds", **hub.access)) == ROWS


def test_a_failed_write_changes_nothing(hub):
    with pytest.raises(ZeroDivisionError):
        bale.write(f"{URL}/a.jsonl", ({"id": 1 // number} for number in (1, 1, 0)), shard_size=1, **hub.access)
    hub.failures["commit"] = [(403, {"X_Error_Message": "Your token is read-only"})]
    with pytest.raises(PermissionError, match="read-only"):
        bale.write(f"{URL}/a.jsonl", ROWS, **hub.access)
    assert (hub.commits, list(Path("cache/bale/uploads").iterdir())) == ([], [])


def test_a_file_that_the_hub_ignores_is_an_error(hub):
    with pytest.raises(OSError, match="gitignore"):
        bale.write(f"{URL}/ignored.jsonl", ROWS, **hub.access)


def test_a_pair_of_token_files_is_one_commit(hub):
    bale.write(f"{URL}/tokens.idx", [{"tokens": [1, 2]}], **hub.access)
    assert len(hub.commits) == 1
    assert bale.open(f"{URL}/tokens", **hub.access)[0]["tokens"].tolist() == [1, 2]


def test_a_lerobot_dataset_is_one_commit_with_its_folders(hub):
    for lengths in ([2, 3], [4]):
        episodes = [{"steps": {"x": list(range(length))}} for length in lengths]
        bale.write(f"{URL}/robot", episodes, format="lerobot", fps=5, shard_size=1, overwrite=True, **hub.access)
    assert len(hub.commits) == 2
    assert "-robot/data/chunk-000/file-001.parquet" in hub.commits[1]
    assert [len(episode["steps"]["x"]) for episode in bale.open(f"{URL}/robot", **hub.access)] == [4]
