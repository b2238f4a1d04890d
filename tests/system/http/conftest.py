import os
import socket

import pytest

from tests.support.proxy import running_proxy, write_certificate


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The names that resolve, each to its address. No look-up leaves the machine."""
    known, look_up = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1"}, socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if (address := known.get(os.fsdecode(host))) is None:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(address, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return known


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate := write_certificate(tmp_path / "ca.pem")))
    with running_proxy(certificate) as office:
        yield office
