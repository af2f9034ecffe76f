import pytest

from tests.docs.pages import session


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Where a page's blocks run: a fresh namespace, in an empty folder that can be imported from."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with session() as names:
        yield names
