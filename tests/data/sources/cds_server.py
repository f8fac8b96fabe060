"""The part of the CDS's API that its client uses, with a queue that can be full, lose requests and go down."""

import json
import threading
import uuid
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import pandas as pd
import xarray as xr

from tests.data.sources.archives import Files, constants, field, serving

KEY = "not-a-real-key"
QUEUE_FULL = {
    "title": "The job has been rejected",
    "traceback": "Number queued requests for this dataset is temporarily limited. Please configure your scripts.",
}
# What becomes of a request, other than success: the state shown for it, and the reply to asking for its result.
ENDINGS = {
    "rejected": ("rejected", 400, QUEUE_FULL),
    "failed": ("failed", 400, {"title": "The job has failed", "traceback": "MARS returned no data"}),
    "expired": ("successful", 404, {"title": "results expired"}),
    "dismissed": ("dismissed", 404, {"title": "job not found"}),
}


@dataclass
class Submitted:
    data_set: str
    query: dict
    polls_left: float  # until it leaves the queue
    ending: str | None = None

    @property
    def file(self):
        is_second_half = self.query["day"][0] != "01"
        return f"{self.query['variable'][0]}-{self.query['month'][0]}-{int(is_second_half)}"


class Store(Files):
    """`server.gateway(method, path)` may give the status of an error page, to send in place of the API's reply."""

    def do_GET(self):
        path = urlsplit(self.path).path
        if status := self.server.gateway("GET", path):
            return self.reply(status, b"<html>Gateway</html>", {"Content-Type": "text/html"})
        match path.strip("/").split("/"):
            case ["files", _]:
                return super().do_GET()
            case ["catalogue", "v1", "messages"] | ["retrieve", "v1", "processes", _]:
                return self.json({"messages": self.server.notices})
            case ["retrieve", "v1", "jobs", request_id, *rest]:
                with self.server.lock:
                    return self.about_request(request_id, is_result=bool(rest))
        return self.reply(404, b"<html>Not found</html>")

    def about_request(self, request_id, is_result):
        if self.headers["PRIVATE-TOKEN"] != KEY:
            return self.wrong_key()
        request = self.server.submitted.get(request_id)
        if request is None or request.ending == "unknown":
            return self.json({"title": "job not found"}, 404)
        if request.ending == "another account's":
            return self.json({"title": "permission denied"}, 403)
        state, status, problem = ENDINGS.get(request.ending, ("successful", 200, None))
        if is_result:
            href = f"{self.server.url}/files/{'gone' if request.ending == 'file gone' else request.file}"
            size = (self.server.root / "files" / request.file).stat().st_size
            return self.json(problem or {"asset": {"value": {"href": href, "file:size": size}}}, status)
        request.polls_left -= 1
        link = {"rel": "self", "href": f"{self.server.url}/retrieve/v1/jobs/{request_id}"}
        return self.json({"status": "accepted" if request.polls_left >= 0 else state, "links": [link]})

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        if status := self.server.gateway("POST", self.path):
            return self.reply(status, b"<html>Gateway</html>", {"Content-Type": "text/html"})
        if self.headers["PRIVATE-TOKEN"] != KEY:
            return self.wrong_key()
        if self.server.refusal:
            return self.json(*self.server.refusal)
        if len(query["day"]) > self.server.most_days:
            return self.json({"title": "cost limits exceeded", "detail": "Your request is too large"}, 403)
        with self.server.lock:
            return self.submit(self.path.split("/")[-2], query)

    def submit(self, data_set, query):
        server, request_id = self.server, str(uuid.uuid4())
        queued = sum(other.data_set == data_set and other.polls_left >= 0 for other in server.accepted)
        if queued >= server.places or server.rejections < server.busy_for:
            server.rejections += 1
            if server.rejects_at_once:
                return self.json(QUEUE_FULL, 400)
            server.submitted[request_id] = Submitted(data_set, query, 1, "rejected")
        else:
            server.submitted[request_id] = Submitted(data_set, query, server.polls, server.ending)
            server.accepted.append(server.submitted[request_id])
        link = {"rel": "monitor", "href": f"{server.url}/retrieve/v1/jobs/{request_id}"}
        return self.json({"jobID": request_id, "status": "accepted", "links": [link]}, 201)

    def wrong_key(self):
        return self.json({"title": f"invalid key {self.headers['PRIVATE-TOKEN']}"}, 401)

    def json(self, content, status=200):
        return self.reply(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


@contextmanager
def serving_cds(root, tls=None):
    with serving(root, Store, tls) as server:
        server.lock = threading.Lock()
        server.submitted, server.accepted, server.rejections = {}, [], 0
        server.places = 2  # in each data set's queue
        server.busy_for = 0  # so many requests are rejected, as if the account's other work filled the queue
        server.rejects_at_once = False
        server.polls = 0  # for which a new request stays queued
        server.ending = None  # of a new request
        server.refusal = None  # the body and status with which to refuse every request
        server.most_days = 31
        server.notices = []
        server.gateway = lambda method, path: None
        yield server


def write_replies(root):
    """The 1st and the 20th of each month of 2018, as its first and second half.

    They are made beforehand, since HDF5 is not thread-safe.
    """
    (root / "files").mkdir()
    for month in range(1, 13):
        for half, day in enumerate((1, 20)):
            times = pd.date_range(f"2018-{month}-{day}", periods=2, freq="12h")
            upper = field("z", times, [500]).to_dataset().rename(level="pressure_level")
            _write_reply(root / f"files/geopotential-{month:02}-{half}", upper, zipped=month % 2)
    surface = (constants().orography * 9.80665).assign_attrs(units="m**2 s**-2", GRIB_typeOfLevel="surface")
    fixed = xr.Dataset({"lsm": constants().lsm, "z": surface}).expand_dims(time=times[:1])
    _write_reply(root / "files/land_sea_mask-01-0", fixed)


def _write_reply(path, fields, zipped=False):
    fields = fields.rename(time="valid_time", lat="latitude", lon="longitude").sortby("latitude", ascending=False)
    fields = fields.assign_coords(number=0, expver=("valid_time", ["0001"] * fields.sizes["valid_time"]))
    member = path.with_name("member.nc")
    fields.to_netcdf(member if zipped else path)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(member, "data_stream-oper_stepType-instant.nc")
