import itertools
import logging
import math
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from multiprocessing.dummy import DummyProcess
from pathlib import Path

import numpy as np
import pytest

import dco_cli
from dco_cli import DcoError, progress
from dco_cli.data.dataset import DataSet
from dco_cli.data.sources.weatherbench1 import WeatherBench1
from tests.data.sources.archives import constants, failing, field, serving, untrusted_tls
from tests.data.sources.cds_server import KEY, serving_cds, write_replies

OPTIONS = {"source": "cds", "inputs": "z500,lsm,orography", "years": "2018", "step": "12h"}
REQUESTS = 13  # one for each month, and one for the static fields
IN_FLIGHT = 3  # two for the pressure levels, and the static fields' for the single levels
LONG_OUTAGE = 40  # replies, or over half an hour at the real waits


@pytest.fixture(scope="module")
def replies(tmp_path_factory):
    write_replies(root := tmp_path_factory.mktemp("cds"))
    return root


@pytest.fixture
def server(replies, monkeypatch):
    with serving_cds(replies) as running:
        monkeypatch.setenv("CDSAPI_URL", running.url)
        monkeypatch.setenv("CDSAPI_KEY", KEY)
        yield running


def fetch(**options):
    return DataSet(dco_cli.prepare(**OPTIONS | options))


def assert_whole(data):
    assert len(data.times) == 24
    np.testing.assert_array_equal(data.read(["z500"])[:, 0], field("z", data.times).sel(level=500))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def refusal(**options):
    """The message of a fetch that fails, once its pool's threads have noticed and ended."""
    before = set(threading.enumerate())
    with pytest.raises(DcoError) as error:
        fetch(**options)
    wait_for(lambda: not any(isinstance(thread, DummyProcess) for thread in set(threading.enumerate()) - before))
    return str(error.value)


def stored_ids():
    return sorted(Path("dco-work").glob("data/.*.partial/*/*.request"))


def outage(status, replies, when):
    """A gateway that fails so many of the requests that match, in a row."""
    count = itertools.count()
    return lambda method, path: status if when(method, path) and next(count) < replies else None


@contextmanager
def displayed_by(advance):
    @contextmanager
    def display(description, total):
        yield advance

    token = progress.display.set(display)
    try:
        yield
    finally:
        progress.display.reset(token)


@pytest.fixture
def interrupted(server):
    """A fetch was stopped while its first requests were queued. They have left the queue since."""

    def stop_when_all_are_queued(amount, status=""):
        if f"{IN_FLIGHT} queued" in status:
            raise DcoError("Stopped.")

    server.polls = math.inf
    with displayed_by(stop_when_all_are_queued):
        assert refusal() == "Stopped."
    server.polls = 0
    for request in server.accepted:
        request.polls_left = -1
    assert len(server.accepted) == len(stored_ids()) == IN_FLIGHT
    return server


def test_months_are_asked_for_one_by_one_and_read_zipped_or_not(server):
    assert_whole(data := fetch())
    np.testing.assert_allclose(data.read(["orography"])[0], constants().orography, rtol=1e-6)
    february = next(request.query for request in server.accepted if request.query["month"] == ["02"])
    assert (len(server.accepted), len(february["day"]), february["time"]) == (REQUESTS, 28, ["00:00", "12:00"])
    assert (february["pressure_level"], february["grid"]) == (["500"], "5.625/5.625")
    assert not any(KEY.encode() in path.read_bytes() for path in data.path.rglob("*") if path.is_file())


def test_a_request_over_the_cost_limit_is_halved(server):
    server.most_days = 16
    assert len(fetch().times) == 48
    queries = [request.query for request in server.accepted if "pressure_level" in request.query]
    january = [day for query in queries if query["month"] == ["01"] for day in query["day"]]
    assert january == [f"{day:02}" for day in range(1, 32)]


def test_no_more_requests_queue_for_a_data_set_than_the_cds_allows(server):
    server.polls = 2
    assert_whole(fetch())
    assert server.rejections == 0


@pytest.mark.parametrize("at_once", [True, False])
def test_a_full_queue_is_waited_for_and_the_user_is_told(server, at_once, caplog):
    caplog.set_level(logging.INFO, "dco_cli")
    server.busy_for, server.rejects_at_once = 15, at_once
    assert_whole(fetch())
    assert len(server.accepted) == REQUESTS and "queue is full" in caplog.text


def test_the_user_sees_that_requests_are_queued_and_their_ids(server, caplog):
    caplog.set_level(logging.INFO, "dco_cli")
    server.polls, statuses = 2, set()
    with displayed_by(lambda amount, status="": statuses.add(status)):
        fetch()
    assert any(status.startswith("CDS: ") and " queued" in status for status in statuses)
    assert all(f"Queued at the CDS, as request {request_id}" in caplog.text for request_id in server.submitted)


@pytest.mark.parametrize(
    ("status", "step"),
    [(502, "/jobs/"), (404, "/jobs/"), (200, "/jobs/"), (502, "/results"), (503, "/files/"), (429, "/execution")],
)
def test_a_long_outage_at_any_step_loses_no_request(server, status, step):
    def is_hit(method, path):
        return step in path and len(server.accepted) >= IN_FLIGHT

    server.gateway = outage(status, IN_FLIGHT * LONG_OUTAGE, is_hit)
    assert_whole(fetch())
    assert len(server.accepted) == REQUESTS


def test_an_outage_that_does_not_end_keeps_the_requests_for_the_next_command(server, monkeypatch):
    monkeypatch.setattr("dco_cli.data.sources.cds_orders.OUTAGE_ATTEMPTS", 12)
    server.gateway = outage(502, math.inf, lambda method, path: "/jobs/" in path)
    assert "answered 502 Bad Gateway. The server seems to be down. Run the same command later" in refusal()
    server.gateway = lambda method, path: None
    assert_whole(fetch())
    assert len(server.accepted) == REQUESTS


@pytest.mark.parametrize("then", [None, "no ranges"])
def test_a_cut_download_goes_on_from_where_it_got_or_starts_again(server, then):
    cut = failing("cut", 1, lambda path, span: "geopotential-02" in path)
    server.fault = lambda path, span: then if span.start else cut(path, span)
    assert_whole(fetch())
    starts = [span.start for path, span in server.served if "geopotential-02" in path]
    assert len(starts) == 2 and (starts[1] > 0) == (then is None)


def test_a_killed_fetch_takes_up_its_queued_requests_and_stores_no_key(server):
    server.polls = math.inf
    words = [word for option, value in OPTIONS.items() for word in (f"--{option}", value)]
    with subprocess.Popen([sys.executable, "-m", "dco_cli", "prepare", *words], stdin=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: len(stored_ids()) == IN_FLIGHT)
        finally:
            process.kill()
    assert not any(KEY.encode() in path.read_bytes() for path in Path("dco-work").rglob("*") if path.is_file())
    server.polls = 0
    for request in server.accepted:
        request.polls_left = 5
    assert_whole(fetch())
    assert (len(server.accepted), server.rejections) == (REQUESTS, 0)


@pytest.mark.parametrize(
    "ending", ["expired", "failed", "dismissed", "rejected", "unknown", "another account's", "file gone"]
)
def test_a_stored_request_that_will_give_no_file_is_submitted_again(interrupted, ending):
    interrupted.accepted[0].ending = ending
    assert_whole(fetch())
    assert len(interrupted.accepted) == REQUESTS + 1


def test_a_damaged_id_is_replaced(interrupted):
    stored_ids()[0].write_bytes(b"\0\xff/..")
    assert_whole(fetch())
    assert len(interrupted.accepted) == REQUESTS + 1


def test_a_wrong_key_or_address_does_not_cost_the_stored_requests(interrupted, monkeypatch):
    assert "Check --url" in refusal(url=f"{interrupted.url}/v2")
    with monkeypatch.context() as patch:
        patch.setenv("CDSAPI_KEY", "another-secret")
        assert "Check your key" in refusal()
    assert_whole(fetch())
    assert len(interrupted.accepted) == REQUESTS


def test_a_request_that_keeps_failing_is_given_up_with_the_cdss_reason(server):
    server.ending = "failed"
    message = refusal()
    assert "failed 3 times" in message and "MARS returned no data" in message and "to be down" not in message
    server.ending = None
    assert_whole(fetch())


@pytest.mark.parametrize(
    ("title", "status", "told", "not_told"),
    [
        ("required licences not accepted", 403, "Accept the terms", "key"),
        ("cost limits exceeded", 403, "1 day(s) of", "key"),
        ("invalid request", 400, "The CDS refused", "down"),
    ],
)
def test_a_refusal_is_put_down_to_its_own_cause(server, title, status, told, not_told):
    server.refusal = ({"title": title}, status)
    message = refusal()
    assert title in message and told in message and not_told not in message


def test_an_address_where_nothing_listens_is_not_waited_on_for_hours(server, replies):
    with serving_cds(replies) as gone:
        pass
    assert f"the connection to {gone.url} failed" in refusal(url=gone.url)


def test_a_notice_is_shown_once(server, caplog):
    server.notices = [{"content": "Repairs on Monday", "severity": "warning"}]
    fetch()
    assert caplog.text.count("Repairs on Monday") == 1


def test_with_no_account_the_message_says_where_the_key_goes():
    assert "~/.cdsapirc" in refusal()


def test_the_cds_is_offered_only_for_a_step_that_it_takes_and_with_what_it_needs(server, dco, monkeypatch):
    monkeypatch.setattr(WeatherBench1, "years", range(0))  # or it would be offered first
    with serving(Path("nothing")) as empty:
        assert "--source cds" not in refusal(source="weatherbench2", url=empty.url, step="5h")
        *_, command, caveat = refusal(source="weatherbench2", url=empty.url).splitlines()
    assert "--source cds" in command and "needs a CDS account" in caveat
    dco(*command.split()[1:])
    assert_whole(DataSet.find())


def test_the_key_does_not_go_to_the_mirror_in_the_environment(server, monkeypatch, replies):
    with serving_cds(replies) as mirror:
        monkeypatch.setenv("DCO_SOURCE_URL", mirror.url)
        fetch()
    assert server.accepted and not mirror.accepted


@pytest.mark.parametrize(
    ("key", "told"),
    [
        (KEY, "Copernicus CDS"),
        ("another-secret", "invalid key <key>. Check your key"),
        ("12345:an-old-style-secret", "the form UID:KEY"),
        ("a-pasted-secret\n", "stray character"),
    ],
)
def test_a_key_is_explained_and_in_no_log_or_message_however_much_is_logged(
    server, monkeypatch, caplog, capfd, recwarn, key, told
):
    monkeypatch.setenv("CDSAPI_KEY", key)
    caplog.set_level(logging.DEBUG)
    outcome = fetch().manifest.model_dump_json() if key == KEY else refusal()
    assert told in outcome
    shown = [outcome, caplog.text, *capfd.readouterr(), *(str(warning.message) for warning in recwarn)]
    assert key.rpartition(":")[2].strip() not in "".join(shown)


def test_the_key_goes_to_no_server_whose_certificate_fails_even_if_the_account_turns_checks_off(tmp_path, replies):
    with serving_cds(replies, untrusted_tls()) as secure:
        (tmp_path / "no-cdsapirc").write_text(f"url: {secure.url}\nkey: {KEY}\nverify: 0\n")
        message = refusal()
    assert "certificate verify" in message and "to be down" not in message
    assert not secure.accepted
