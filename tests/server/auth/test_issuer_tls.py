import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.remote.credentials import Credentials
from memory_pipeline.server.auth.authenticator import Authenticator
from tests.support.issuer import Key, running_issuer


@pytest.fixture
def certificate(tmp_path):
    key, name = Key("ES256").private, x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.now(UTC), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    public = draft.add_extension(address, False).sign(key, SHA256()).public_bytes(Encoding.PEM)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (path := tmp_path / "issuer.pem").write_bytes(public + private)
    return path


def test_an_issuer_is_believed_only_with_a_trusted_certificate(home, certificate, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with running_issuer(tls) as issuer:
        settings = Settings(**issuer.server_settings(), **issuer.client_settings())
        with pytest.raises(ServiceError, match="certificate"):
            Credentials(home, settings).token()
        with pytest.raises(ServiceError, match="certificate"):
            Authenticator(home, settings).caller(issuer.mint())
        assert issuer.asked == []

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        caller = Authenticator(home, settings).caller(Credentials(home, settings).token())
        assert caller.grants == {"shop": "write"}
