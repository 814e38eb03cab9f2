"""What is peculiar to S3, against the real server. Faults that it cannot make are put in on the way to it."""

import datetime
import io
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPResponse

from sidespin.maintenance import doctor
from sidespin.steps import Step
from sidespin.steps.ingest import add, ingest, look
from sidespin.storage import open_store
from sidespin.storage.disk_cache import LIMIT
from sidespin.storage.sources import Source
from sidespin_models.errors import InfrastructureError, InputError
from tests.competitions import skating_competition
from tests.servers import BUCKET, s3_server
from tests.workspaces import tiny_workspace

FOLDER = "skating/cup-01"
PATIENCE = 900


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def settings(s3, tmp_path, monkeypatch):
    s3.apply(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    locations = {name: f"s3://{BUCKET}/{uuid.uuid4().hex}" for name in ("store", "inbox")}
    return tiny_workspace(tmp_path / "workspace", **locations).settings


@pytest.fixture
def store(settings):
    return open_store(settings.store)


@pytest.fixture
def inbox(settings, tmp_path):
    """With a competition that lacks the file 03.npy."""
    inbox = open_store(settings.inbox)
    for path in skating_competition(tmp_path, 1).iterdir():
        if path.name != "03.npy":
            inbox.upload(f"{FOLDER}/{path.name}", path)
    return inbox


def refusal(request, status, code):
    body = b"" if request.method == "HEAD" else f"<Error><Code>{code}</Code></Error>".encode()
    return AWSResponse(request.url, status, {}, HTTPResponse(io.BytesIO(body), preload_content=False))


def before_sending(store, operation, handler):
    store.client.meta.events.register(f"before-send.s3.{operation}", lambda request, **_: handler(request))


def backdate(store, operation, listed, field):
    """As if it had happened an hour ago."""

    def earlier(parsed, **_):
        for item in parsed.get(listed, []):
            if field in item:
                item[field] -= datetime.timedelta(hours=1)

    store.client.meta.events.register(f"after-call.s3.{operation}", earlier)


def move_clock(monkeypatch, seconds):
    monkeypatch.setattr("sidespin.data.uploads.time", SimpleNamespace(time=lambda: time.time() + seconds))


@contextmanager
def upload_in_parts(store, key, content):
    """It ends with the block."""
    request = {"Bucket": BUCKET, "Key": store.prefix + key}
    request["UploadId"] = store.client.create_multipart_upload(**request)["UploadId"]
    part = {"PartNumber": 1, "ETag": store.client.upload_part(**request, PartNumber=1, Body=content)["ETag"]}
    yield
    store.client.complete_multipart_upload(**request, MultipartUpload={"Parts": [part]})


def swept(settings):
    return ingest(settings, "skating", look(settings, "skating"))


def finding(name, settings):
    return doctor._finding(name, lambda: getattr(doctor, f"_{name}")(settings))


def test_a_folder_waits_for_as_long_as_parts_arrive(settings, inbox, tmp_path):
    backdate(inbox, "ListObjectsV2", "Contents", "LastModified")
    backdate(inbox, "ListMultipartUploads", "Uploads", "Initiated")
    with upload_in_parts(inbox, f"{FOLDER}/03.npy", (tmp_path / "cup-01" / "03.npy").read_bytes()):
        assert swept(settings).waiting == ["cup-01"]
    ingested = swept(settings)
    assert (ingested.accepted, ingested.quarantined) == (8, [])


def test_an_abandoned_upload_and_a_neighbours_hold_nothing_up(settings, inbox, monkeypatch):
    with upload_in_parts(inbox, f"{FOLDER}/03.npy", b"half"):
        move_clock(monkeypatch, PATIENCE + 60)
        assert swept(settings).accepted == 7
    move_clock(monkeypatch, 0)
    inbox.delete(f"{FOLDER}/03.npy")
    inbox.write(f"{FOLDER}/notes.txt", b"")
    backdate(inbox, "ListObjectsV2", "Contents", "LastModified")
    with upload_in_parts(inbox, f"{FOLDER}-b/03.npy", b"half"):
        assert swept(settings).waiting == []


def test_patience_counts_from_the_end_of_a_long_upload(settings, inbox, monkeypatch):
    with upload_in_parts(inbox, f"{FOLDER}/programme.pdf", b"long"):
        backdate(inbox, "ListObjectsV2", "Contents", "LastModified")  # Amazon S3 gives the start.
    assert swept(settings).waiting == ["cup-01"]
    move_clock(monkeypatch, PATIENCE - 60)
    assert swept(settings).waiting == ["cup-01"]
    move_clock(monkeypatch, PATIENCE + 60)
    assert swept(settings).accepted == 7


def test_an_inbox_whose_uploads_cannot_be_listed_is_still_read(settings, inbox, monkeypatch, caplog):
    assert finding("inbox", settings).state == "ok"
    before_sending(inbox, "ListMultipartUploads", lambda request: refusal(request, 403, "AccessDenied"))
    move_clock(monkeypatch, PATIENCE + 60)
    assert swept(settings).accepted == 7
    assert "IAM policy" in caplog.text
    assert finding("inbox", settings).state == "warning"


def test_a_server_that_cannot_list_uploads_costs_only_a_warning(settings, inbox, caplog):
    before_sending(inbox, "ListMultipartUploads", lambda request: refusal(request, 501, "NotImplemented"))
    assert Source.of(inbox, f"{FOLDER}/", []).last_part_arrived() == 0
    assert "does not support" in caplog.text
    assert finding("inbox", settings).state == "warning"


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_video_that_changes_during_its_download_makes_its_folder_wait(settings, inbox, change):
    key, size = f"{FOLDER}/00.mp4", 9 * 2**20  # It is fetched in two ranges.
    inbox.write(key, bytes(size))

    def interfere(request):
        if request.url.endswith("00.mp4") and "If-Match" in request.headers:
            inbox.write(key, uuid.uuid4().bytes.ljust(size)) if change == "replaced" else inbox.delete(key)

    before_sending(inbox, "GetObject", interfere)
    with pytest.MonkeyPatch.context() as monkeypatch:
        move_clock(monkeypatch, PATIENCE + 60)
        assert swept(settings).waiting == ["cup-01"]
    if change == "replaced":
        with pytest.raises(InfrastructureError, match=r"00\.mp4 was replaced"), inbox.local_copy(key):
            pass


def test_a_download_that_fails_for_another_reason_is_an_error(settings, inbox):
    before_sending(inbox, "GetObject", lambda request: refusal(request, 403, "AccessDenied"))
    with pytest.raises(InfrastructureError, match="IAM policy"):
        swept(settings)


@pytest.mark.parametrize("first", [True, False])
def test_a_writer_whose_answer_was_lost_learns_whether_it_won(store, first):
    if not first:
        assert store.create("head", b"the same")
    sent = []

    def lose_then_conflict(request):
        sent.append(request)
        if len(sent) == 1:
            URLLib3Session().send(request)
            raise ConnectionClosedError(endpoint_url=request.url)
        return refusal(request, 409, "ConditionalRequestConflict") if len(sent) == 2 else None

    before_sending(store, "PutObject", lose_then_conflict)
    assert store.create("head", b"the same") is first
    assert len(sent) == 3


def test_doctor_passes_a_sound_store_and_leaves_nothing(settings, store):
    assert finding("store", settings).state == "ok"
    assert not list(store.entries(""))


@pytest.mark.parametrize("operation", ["ListObjectsV2", "PutObject", "CopyObject", "DeleteObject"])
def test_doctor_finds_a_missing_permission(settings, store, operation):
    before_sending(store, operation, lambda request: refusal(request, 403, "AccessDenied"))
    found = finding("store", settings)
    assert found.state == "fail" and "IAM policy" in found.detail


@pytest.mark.parametrize("operation", ["GetObject", "HeadObject"])
def test_doctor_finds_a_store_that_will_not_say_that_a_key_is_absent(settings, store, operation):
    def as_amazon_without_list_bucket(request):
        answer = URLLib3Session().send(request)
        return refusal(request, 403, "AccessDenied") if answer.status_code == 404 else answer

    before_sending(store, operation, as_amazon_without_list_bucket)
    found = finding("store", settings)
    assert found.state == "fail" and "s3:ListBucket" in found.detail


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:port"),
        ("AWS_PROFILE", "no-such-profile"),
        ("AWS_MAX_ATTEMPTS", "many"),
        ("AWS_MAX_ATTEMPTS", "0"),
        ("AWS_DEFAULT_REGION", "US East"),
        ("AWS_SECRET_ACCESS_KEY", ""),
    ],
)
def test_doctor_explains_a_wrong_variable(settings, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    found = finding("store", settings)
    assert found.state == "fail" and "AWS_" in found.detail


def test_a_whole_bucket_is_no_competition(settings):
    with pytest.raises(InputError, match="whole bucket"):
        add(settings, "skating", [f"s3://{BUCKET}/"])


def test_a_step_keeps_its_files_and_then_the_cache_keeps_its_limit(settings, tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT, "2.5e-6")
    store, keys = open_store(settings.store), [f"features/{name}" for name in "abcd"]
    for key in keys:
        store.write(key, bytes(1000))

    def read_all(settings, state):
        return [path.read_bytes() for path in [store.cached(key) for key in keys]]

    monkeypatch.setattr("sidespin.steps.gate.gate", read_all)
    assert Step("gate", "")(settings, None) == [bytes(1000)] * 4
    left = [path.name for path in (tmp_path / "cache").rglob("features/*")]
    assert sorted(left) == ["c", "d"]
