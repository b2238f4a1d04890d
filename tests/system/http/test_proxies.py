"""Which proxy a URL gets."""

import pytest

from memory_pipeline.system.http.proxies import ProxySettingError, proxy_for

URL = "https://api.corp.invalid/v1"


@pytest.mark.parametrize(
    ("value", "proxy"),
    [
        ("gate.invalid:3128", ("http", "gate.invalid", 3128, "", "")),
        (" HTTP://gate.invalid/ ", ("http", "gate.invalid", 80, "", "")),
        ("https://a%5Cb:p%40ss@gate.invalid", ("https", "gate.invalid", 443, "a\\b", "p@ss")),
        ("me:p@s/s#:@gate.invalid:1", ("http", "gate.invalid", 1, "me", "p@s/s#:")),
        ("socks://[fd00::1]", ("socks5", "fd00::1", 1080, "", "")),
    ],
)
def test_a_proxy_is_read_as_people_write_it(monkeypatch, value, proxy):
    monkeypatch.setenv("ALL_PROXY", value)
    assert proxy_for(URL) == proxy


def test_the_variable_of_the_scheme_comes_first_and_small_letters_before_capitals(monkeypatch):
    for name, host in [
        ("HTTP_PROXY", None),
        ("ALL_PROXY", "a"),
        ("HTTPS_PROXY", "b"),
        ("https_proxy", "c"),
    ]:
        monkeypatch.setenv(name, host or "plain")
        assert getattr(proxy_for(URL), "host", None) == host


@pytest.mark.parametrize(
    "value", ["ftp://u:hunter2@a", "u:hunter2@a:b", "http://", "[", "a b", "\udcff"]
)
def test_a_bad_value_is_named_and_not_shown_and_harms_only_who_needs_it(monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(ProxySettingError, match=r"^HTTPS_PROXY must") as refusal:
        proxy_for(URL)
    assert "hunter2" not in str(refusal.value)
    assert proxy_for("https://localhost") is None


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "app.localhost", "127.0.0.1", "127.8.9.1", "127.1", "0.0.0.0"),
        *("2130706433", "[::1]", "[::]", "[::ffff:127.0.0.1]"),
    ],
)
def test_loopback_gets_no_proxy(monkeypatch, host):
    monkeypatch.setenv("ALL_PROXY", "gate.invalid")
    assert proxy_for(f"https://{host}:8443") is None


@pytest.mark.parametrize(
    ("listed", "exempt", "proxied"),
    [
        ("corp.invalid", "a.b.corp.invalid", "notcorp.invalid"),
        ("x, .CORP.invalid ,,", "corp.invalid.", "corp.invalid.example"),
        ("x;*.corp.invalid y", "a.corp.invalid", "localhost.invalid"),
        ("corp.invalid:8443", "corp.invalid:8443", "corp.invalid"),
        ("https://corp.invalid:443/", "corp.invalid", "corp.invalid:8443"),
        ("192.0.2.1/25", "192.0.2.127", "192.0.2.128"),
        ("192.0.2.*", "192.0.2.7", "198.51.100.7"),
        ("2001:db8::/64,192.0.2.0/24", "[2001:db8::7]", "[2001:db8:1::7]"),
        ("2001:db8::7", "[2001:db8:0::7]", "[2001:db8::8]"),
        ("[2001:db8::7]:443", "[2001:db8::7]", "[2001:db8::7]:1"),
        ("[,<local>,1.2.3.4/99,:,.,a.invalid", "a.invalid", "b.invalid"),
    ],
)
@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
def test_no_proxy_exempts_what_it_lists(monkeypatch, name, listed, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "gate.invalid")
    monkeypatch.setenv(name, listed)
    assert (proxy_for(f"https://{exempt}"), bool(proxy_for(f"https://{proxied}"))) == (None, True)
    monkeypatch.setenv(name, f"{listed},*")
    assert proxy_for(f"https://{proxied}") is None
