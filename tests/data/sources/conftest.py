import pytest

from dco_cli.data.sources import retries


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT_S", 0.0005)
    monkeypatch.setattr(retries, "ATTEMPTS", 3)
