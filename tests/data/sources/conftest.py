import pytest

from dco_cli.data.sources import remote


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT_S", 0.005)
    monkeypatch.setattr(remote, "ATTEMPTS", 3)
