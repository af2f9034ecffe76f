import pytest

from minigrad.data import datasets


@pytest.fixture(autouse=True)
def no_real_data(monkeypatch, tmp_path):
    """Keep every test from the machine's own data sets, and from the real mirrors."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(datasets, "SYSTEM_FOLDER", tmp_path / "system")
    for name in ("FASHION_MNIST", "MNIST"):
        monkeypatch.setattr(datasets, name, getattr(datasets, name)._replace(mirrors=((tmp_path / "none").as_uri(),)))
