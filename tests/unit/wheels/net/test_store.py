"""Downloading into the store: what is kept, what is refused, and what is fetched again."""

import hashlib
import os
import random
import threading
from pathlib import Path
from urllib.parse import quote

import pytest

from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.live import NoProgress
from rocm_matrix.util.threads import Cancelled
from rocm_matrix.wheels.net.store import RemoteFile
from support import standins as make
from support.replica import PORTAL, Reply

WHEEL = "/files/large-1.0-py3-none-any.whl"
SDIST = "/files/rocm-1.0.tar.gz"
SIZE = 2_500_000


def wheel_bytes(seed, size=SIZE):
    """Return a wheel. Those of different seeds have the same length."""
    _, build = make.wheel("large", "1.0", {"large/data": random.Random(seed).randbytes(size)})
    content = build()
    padding = size + 2000 - len(content)
    return content[:-2] + padding.to_bytes(2, "little") + bytes(padding)  # As the zip file's comment.


FIRST = wheel_bytes(1)
SECOND = wheel_bytes(2)


class Recorded(NoProgress):
    def __init__(self):
        self.events = []

    def start(self, files, total_bytes):
        self.events.append(f"start {files} {total_bytes}")

    def advance(self, done_bytes):
        self.events.append(done_bytes)

    def finish(self):
        self.events.append("finish")


@pytest.fixture
def fetch(replica, new_run):
    """Fetch a path of the replica in a new run, and return the stored bytes."""
    replica.files[WHEEL] = FIRST
    replica.files[SDIST] = make.sdist("1.0")[1]

    def fetch_path(path=WHEEL, sha256=None, progress=None, **options):
        file = RemoteFile(replica.url + quote(path), Path(path).name, sha256, SIZE)
        (stored,) = new_run().store.fetch_all([file], progress or NoProgress(), **options)
        content = stored.path.read_bytes()
        assert stored.sha256 == hashlib.sha256(content).hexdigest()
        return content

    return fetch_path


def kept():
    return sorted(path.name for path in Path("cache/store").glob("*/*") if path.name != "lock")


def stop_half_way(replica, fetch):
    """Leave a part of the wheel on disk."""
    replica.fail(WHEEL, "cut", times=2)
    replica.fail(WHEEL, 500)
    with pytest.raises(NoVerdict, match="the download was cut"):
        fetch()
    replica.clear_faults()


@pytest.mark.parametrize(
    ("path", "fault", "said"),
    [
        (WHEEL, PORTAL, "a web page arrived"),
        (SDIST, PORTAL, "a web page arrived"),
        (WHEEL, Reply(200, b"Blocked by policy"), "cut short or damaged"),
        (WHEEL, Reply(200), "cut short or damaged"),
        (WHEEL, Reply(200, FIRST[: SIZE // 2]), "cut short or damaged"),
        (WHEEL, "gzip", "compressed with gzip"),
        (SDIST, "gzip", "cut short or damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_not_the_file_is_an_error_and_is_not_kept(replica, fetch, path, fault, said):
    replica.fail(path, fault)
    with pytest.raises(NoVerdict, match=said):
        fetch(path)
    assert kept() == []
    replica.clear_faults()
    assert fetch(path) == replica.content(path)


@pytest.mark.parametrize("path", [WHEEL, SDIST])
def test_a_cut_is_noticed_although_the_server_gives_no_length(replica, fetch, path):
    replica.ranges = replica.lengths = False
    replica.fail(path, "cut")
    with pytest.raises(NoVerdict, match="cut short"):
        fetch(path)
    assert kept() == []
    replica.clear_faults()
    replica.fail(path, "cut", times=1)
    assert fetch(path) == replica.content(path)


def test_a_file_that_does_not_match_its_hash_is_not_kept(fetch):
    with pytest.raises(NoVerdict, match="does not match its sha256"):
        fetch(sha256=hashlib.sha256(SECOND).hexdigest())
    assert kept() == []


def test_a_sign_in_page_does_not_replace_a_good_copy(replica, fetch):
    fetch()
    replica.fail(WHEEL, PORTAL, methods=("GET", "HEAD"))
    with pytest.raises(NoVerdict, match="a web page arrived"):
        fetch()
    replica.clear_faults()
    replica.sent.clear()
    assert fetch() == FIRST
    assert replica.sent == {}


def test_a_cut_download_resumes_in_the_next_run_also_after_a_sign_in_page(replica, fetch):
    stop_half_way(replica, fetch)
    replica.fail(WHEEL, PORTAL)
    with pytest.raises(NoVerdict, match="a web page arrived"):
        fetch()
    replica.clear_faults()
    assert fetch() == FIRST
    assert replica.sent[WHEEL] < len(FIRST) + 1000


def test_a_part_that_was_damaged_on_disk_is_fetched_again(replica, fetch):
    stop_half_way(replica, fetch)
    (partial,) = Path("cache/store").glob("*/partial")
    with partial.open("r+b") as file:
        file.write(b"damage")
    assert fetch() == FIRST


def test_a_file_that_changed_between_two_resumes_is_fetched_anew(replica, fetch):
    stop_half_way(replica, fetch)
    replica.files[WHEEL] = SECOND
    assert fetch() == SECOND


def test_two_versions_are_not_mixed_where_the_server_does_not_tell_them_apart(replica, fetch):
    replica.etags = False
    stop_half_way(replica, fetch)
    replica.files[WHEEL] = SECOND
    with pytest.raises(NoVerdict, match="damaged"):
        fetch()
    assert kept() == []
    assert fetch() == SECOND


@pytest.mark.parametrize("head", [None, 403, 405, 501])
@pytest.mark.parametrize(("etags", "ranges"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_file_that_was_published_again_is_noticed(replica, fetch, head, etags, ranges):
    replica.etags, replica.ranges = etags, ranges
    if head:
        replica.fail(WHEEL, head, methods=("HEAD",))
    replica.files[WHEEL] = wheel_bytes(1, 1000)
    fetch()
    replica.files[WHEEL] = wheel_bytes(2, 1000)
    assert fetch() == replica.files[WHEEL]


@pytest.mark.parametrize("etags", [True, False])
def test_an_unchanged_file_is_not_downloaded_again_although_head_is_refused(replica, fetch, etags):
    replica.etags = etags
    replica.fail(WHEEL, 405, methods=("HEAD",))
    fetch()
    replica.sent.clear()
    fetch()
    assert replica.sent[WHEEL] < 100_000


def test_a_file_with_a_hash_needs_no_server(replica, fetch):
    fetch()
    replica.requests.clear()
    assert fetch(sha256=hashlib.sha256(FIRST).hexdigest()) == FIRST
    assert replica.requests == []


@pytest.mark.parametrize("damaged", ["*.whl", "receipt.json"])
def test_damage_in_the_store_is_repaired_even_if_size_and_date_are_as_before(fetch, damaged):
    fetch()
    (path,) = Path("cache/store").glob(f"*/{damaged}")
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"\xff\xfe")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fetch(rehash=os.name == "nt") == FIRST


def test_a_download_goes_on_for_as_long_as_it_makes_progress(replica, fetch):
    replica.fail(WHEEL, "cut", times=40)
    assert fetch() == FIRST
    assert len(replica.requests) > 40


@pytest.mark.parametrize(("setting", "limit"), [("", 8), ("50", 8), ("2", 2)])
def test_files_and_ranges_are_fetched_at_once_within_a_limit(replica, new_run, monkeypatch, setting, limit):
    monkeypatch.setenv("UV_CONCURRENT_DOWNLOADS", setting)
    replica.bytes_per_second = 5_000_000
    files = []
    for number in range(4):
        replica.files[f"/{number}{WHEEL}"] = FIRST
        files.append(RemoteFile(f"{replica.url}/{number}{WHEEL}", Path(WHEEL).name))
    copies = new_run().store.fetch_all(files, NoProgress())
    assert {copy.path.read_bytes() for copy in copies} == {FIRST}
    assert limit // 2 < replica.most_at_once <= limit


def test_progress_has_the_total_first_and_then_the_bytes_done(fetch):
    progress = Recorded()
    fetch(progress=progress)
    first, *done, last = progress.events
    assert first == f"start 1 {SIZE}"
    assert done == sorted(done)
    assert done[-1] == len(FIRST)
    assert last == "finish"

    silent = Recorded()
    fetch(progress=silent)
    assert silent.events == []


def test_a_cancelled_download_keeps_its_part(replica, fetch):
    cancelled = threading.Event()

    class CancelEarly(NoProgress):
        def advance(self, done_bytes):
            if done_bytes > 100_000:
                cancelled.set()

    replica.bytes_per_second = 1_000_000
    with pytest.raises(Cancelled):
        fetch(progress=CancelEarly(), cancelled=cancelled)
    replica.bytes_per_second = None
    replica.requests.clear()
    assert fetch() == FIRST
    assert [asked for _, _, asked in replica.requests if asked.startswith("bytes=0-")] == []


def test_a_server_whose_nodes_disagree_on_the_etag_gets_one_plain_request(replica, fetch):
    replica.etags_differ = True
    assert fetch() == FIRST
    assert replica.requests[-1] == ("GET", WHEEL, None)
