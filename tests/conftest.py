import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and all workers must agree on the ids."""
    return argname if isinstance(val, bytes) else None
