import pytest

pytest.register_assert_rewrite("tests.world")


@pytest.fixture
def world(tmp_path, monkeypatch):
    from tests.world import World

    return World(tmp_path, monkeypatch)
