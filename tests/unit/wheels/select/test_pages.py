"""An index that does not answer properly is an error, and never reads as one that lacks the wheels."""

import time

import pytest

from rocm_matrix.util.errors import NoVerdict
from support import replica as at
from support import standins as make
from support.replica import PORTAL, Reply

PAGE = f"https://{at.MULTI_ARCH}/torch/"


@pytest.fixture(autouse=True)
def published(replica, monkeypatch):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    replica.publish(at.MULTI_ARCH, [make.torch("2.12.0+rocm7.14.0")])


@pytest.mark.parametrize(
    "answer",
    [
        PORTAL,
        Reply(200, b'<html><form action="/login"><input type="password"></form></html>'),
        Reply(200, b'<html><meta http-equiv="Refresh" content="0; url=/login"></html>'),
        Reply(200, b"<html><script>location = '/login'</script></html>"),
        Reply(200, b'<html>Downloads of .whl files are blocked. <a href="https://help.example/">Help</a></html>'),
        Reply(200, b'{"error": "blocked"}'),
        Reply(200, b'<html><title>Guest WiFi</title>Please sign in. <a href="terms/">Terms</a></html>'),
        Reply(200, b'<html><form><input type="password"></form><a href="help/">help</a></html>'),
        Reply(404, b"<html><h1>Web Page Blocked</h1>Access denied by policy</html>"),
        Reply(302, b"", {"Location": "/guest/login.html"}),
        Reply(403, b"<html><h1>403 Forbidden</h1>This site is blocked by your company's policy.</html>"),
    ],
)
def test_a_sign_in_or_block_page_is_an_error(replica, new_run, answer):
    replica.fail("/torch/$", answer)
    with pytest.raises(NoVerdict, match="sign-in or block page"):
        new_run().index.files(PAGE)


@pytest.mark.parametrize(
    "answer",
    [
        Reply(404, b"<html>Sorry, there is no such page.</html>"),
        Reply(302, b"", {"Location": "/404.html"}),
        Reply(200, b'<html><h1>Our wheels</h1><a href="rocm-sdk-core/">rocm_sdk_core</a></html>'),
        Reply(403),
        Reply(403, b"<html><title>403 Forbidden</title><h1>403 Forbidden</h1><center>nginx/1.18.0</center></html>"),
        Reply(200, b"<html><body><h1>Links for torch</h1></body></html>"),
        Reply(200, b'<html><h1>Index of /rocm/</h1><a href="../">../</a></html>'),
        Reply(200, b"<html><body></body></html>"),
    ],
)
def test_a_missing_or_empty_page_lists_nothing(replica, new_run, answer):
    replica.fail("/torch/$", answer)
    assert new_run().index.files(PAGE) == {}


@pytest.mark.parametrize("fault", [503, 429, "cut", Reply(200)])
def test_an_index_that_is_down_is_tried_four_times_in_a_run(replica, new_run, fault):
    replica.fail("/torch/$", fault)
    clients = new_run()
    for _ in range(2):
        with pytest.raises(NoVerdict, match="4 tries"):
            clients.index.files(PAGE)
    assert len(replica.requests) == 4


@pytest.mark.parametrize("fault", [502, "silent", "cut"])
def test_a_fault_that_passes_is_retried_although_the_server_gives_no_length(replica, new_run, fault):
    replica.lengths = False
    replica.fail("/torch/$", fault, times=1)
    assert list(new_run().index.files(PAGE)) == ["torch"]


def test_retry_after_is_honoured(replica, new_run):
    replica.fail("/torch/$", Reply(429, headers={"Retry-After": "1"}), times=1)
    began = time.monotonic()
    assert list(new_run().index.files(PAGE)) == ["torch"]
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize("pause", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_server_that_asks_for_a_long_pause_is_left_alone(replica, new_run, pause):
    replica.fail("/torch/$", Reply(503, headers={"Retry-After": pause}))
    with pytest.raises(NoVerdict, match="asks for a pause"):
        new_run().index.files(PAGE)
    assert len(replica.requests) == 1


def test_a_dripping_index_has_a_deadline(replica, new_run, monkeypatch):
    monkeypatch.setattr("rocm_matrix.wheels.net.http._DEADLINE_FACTOR", 1)
    replica.fail("/torch/$", "drip")
    with pytest.raises(NoVerdict, match="not complete after 1 s"):
        new_run().index.files(PAGE)


@pytest.mark.parametrize("location", ["http://[broken/", "http://127.0.0.1:port/", "file:///index/", "mailto:nobody"])
def test_a_malformed_redirect_is_refused(replica, new_run, location):
    replica.fail("/torch/$", Reply(302, headers={"Location": location}))
    with pytest.raises(NoVerdict, match="is not a web address"):
        new_run().index.files(PAGE)


def test_a_redirect_in_a_circle_is_refused(replica, new_run):
    replica.fail("/torch/$", Reply(302, headers={"Location": "./"}))
    with pytest.raises(NoVerdict, match="in a circle"):
        new_run().index.files(PAGE)


def test_a_malformed_link_is_refused(replica, new_run):
    replica.fail("/torch/$", Reply(200, b'<a href="http://[broken/torch-2.12.0-py3-none-any.whl">torch</a>'))
    index = new_run().index
    (file,) = index.files(PAGE)["torch"]
    with pytest.raises(NoVerdict, match="malformed link"):
        index.locate(file)
