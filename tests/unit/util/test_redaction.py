"""Secrets are removed by value, and nothing else is."""

import json

import pytest

from rocm_matrix.results.settings import recorded_value
from rocm_matrix.util import redaction
from rocm_matrix.util.redaction import (
    may_be_secret,
    redact,
    remember_command,
    remember_url,
    remember_variables,
    restore_path_token,
    split_typed_url,
)

PASSWORDS = [
    "hun/ter2x",
    "hun[ter2x",
    "hun#ter?2x",
    "hun@ter/2x",
    "123/hunter2x",
    "hunter2x/",
    'hun"ter\\2x',
    "hunté2x",
]


@pytest.fixture(autouse=True)
def no_secret_is_known():
    redaction._known.cache_clear()
    yield
    redaction._known.cache_clear()


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_may_hold_any_character(password):
    parts = split_typed_url(f"https://deploy:{password}@index.example/simple/")
    assert parts.userinfo == f"deploy:{password}"
    assert parts.location == "index.example/simple/"


@pytest.mark.parametrize("url", ["https://index.example:8443/a@b/", "http://index/@team/simple", "file:///a:b/c@d"])
def test_an_at_sign_in_a_path_is_no_password(url):
    assert split_typed_url(url).userinfo == ""
    assert redact(url) == url


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_INDEX", "https_proxy", "ROCM_MATRIX_MIRROR"])
@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_from_a_variable_is_hidden_in_text_and_in_json(monkeypatch, variable, password):
    url = f"https://deploy:{password}@index.example/simple/"
    monkeypatch.setenv(variable, url)
    assert redact(f"cannot parse {url}") == "cannot parse https://***@index.example/simple/"
    assert json.loads(redact(json.dumps(url))) == "https://***@index.example/simple/"


def test_a_known_secret_is_hidden_outside_a_url_too(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_AbCdEf123456")
    remember_url("https://deploy:hun%2Fter2x@index.example/")
    assert redact("login hun/ter2x, then hf_AbCdEf123456.") == "login ***, then ***."
    assert json.loads(redact(json.dumps("first\nhun/ter2x"))) == "first\n***"


@pytest.mark.parametrize("password", ["passed", "resolved", "12345678"])
def test_a_password_that_is_an_ordinary_word_does_not_change_a_result(password):
    remember_url(f"https://deploy:{password}@index.example/")
    result = '{"status": "passed", "other": "resolved", "size": 12345678}'
    assert redact(result) == result


@pytest.mark.parametrize(
    "path", ["Zx8Kq2LmN4pR7sTv", "t/abc123", "0b7e2c1a-55aa-4c3e-9d1f-7a6b5c4d3e2f", "my-s3cr3tt0ken"]
)
def test_a_token_in_the_path_is_hidden_and_can_be_put_back(path):
    remember_url(f"https://index.example/{path}/simple/")
    link = f"https://index.example/{path}/files/torch.whl"
    assert path.rpartition("/")[2] not in redact(link)
    assert restore_path_token(redact(link)) == link


def test_ordinary_folders_are_no_tokens():
    url = "https://index.example/artifactory/manylinux2014/rocm-rel-7.2/gfx110X-dgpu/10.2.0a20260918/whl-multi-arch/"
    remember_url(url)
    assert redact(url) == url


def test_credentials_in_an_unknown_url_are_recognised_by_their_place():
    text = "https://a:b/c@one.example/x https://two.example/x.whl?X-Amz-Signature=abc&v=1"
    assert redact(text) == "https://***@one.example/x https://two.example/x.whl?X-Amz-Signature=***&v=1"


@pytest.mark.parametrize("name", ["DB_PASS", "PGPASSWORD", "GITHUB_PAT", "WANDB_KEY", "SLACK_WEBHOOK", "NPM_TOKEN_RO"])
def test_a_value_that_settings_would_hide_is_hidden_in_text_too(name):
    remember_variables({name: "Zx8Kq2LmN4pR7sTv"})
    assert may_be_secret(name)
    assert redact("denied for Zx8Kq2LmN4pR7sTv") == "denied for ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GIT_AUTHOR_NAME", "Build Robot"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Zx8Kq2LmN4pR/agent.1"),
        ("SECRET_NAME", "gfx1151-linux"),
        ("RUNNER_KEY", "gfx1151-linux"),
        ("CACHE_KEY", "71cff2e0a1b2c3d4e5f60718293a4b5c6d7e8f90"),
    ],
)
def test_an_ordinary_value_under_a_doubtful_name_stays_in_text(name, value):
    remember_variables({name: value})
    assert redact(value) == value


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("HEADERS", "Authorization: Bearer Ab3dEf6hIj9k", "Ab3dEf6hIj9k"),
        ("DATABASE", "host=db password=Conn9Pw77", "Conn9Pw77"),
        ("EXTRA_ARGS", "--api-key=sk9Ab3dEf6 --fast", "sk9Ab3dEf6"),
        ("EXTRA_ARGS", "--hf-token sk9Ab3dEf6", "sk9Ab3dEf6"),
        ("DB_PASSWORD_PROD", "Summer2026!", "Summer2026!"),
        ("TORCH_HUB_CREDENTIALS", "bob:Hub7pw", "bob:Hub7pw"),
    ],
)
def test_a_secret_inside_a_value_or_under_a_longer_name_is_hidden(name, value, secret):
    assert secret not in recorded_value(name, value)
    remember_variables({name: value})
    assert redact(f"sent {secret}") == "sent ***"


def test_a_commands_secret_is_hidden_and_its_other_options_are_not():
    remember_command(["serve", "--password", "Cmd9Pw77xy", "--max-tokens", "big-1024x", "eos_token=endoftext1"])
    assert redact("Cmd9Pw77xy big-1024x endoftext1") == "*** big-1024x endoftext1"


def test_a_secret_is_hidden_as_python_quotes_it():
    secret = "hun'ter\"2x"
    remember_variables({"DB_PASSWORD": secret})
    assert redact(repr(secret)) == "'***'"


def test_each_line_of_a_secret_is_hidden():
    remember_variables({"SSH_PRIVATE_KEY": "Zx8Kq2LmN4pR7sTv\nAb3Cd5EfG7hI9jKl\n"})
    assert redact("line 2: Ab3Cd5EfG7hI9jKl") == "line 2: ***"


def test_a_short_password_is_hidden_and_an_ordinary_word_only_after_its_name():
    remember_variables(
        {"DB_PASSWORD": "hunter2", "MAIL_PASSWORD": "passed", "PIN_SECRET": "1234", "A_TOKEN": "gfx1151"}
    )
    assert redact("login with hunter2 failed") == "login with *** failed"
    assert redact("MAIL_PASSWORD=passed, {'PIN_SECRET': '1234'}") == "MAIL_PASSWORD=***, {'PIN_SECRET': '***'}"
    assert redact('{"status": "passed", "size": 1234, "gfx": "gfx1151"}').count("***") == 0
