import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and all workers must agree on the ids."""
    return argname if isinstance(val, bytes) else None
