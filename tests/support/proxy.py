"""A recording proxy that speaks HTTP, SOCKS4 and SOCKS5, and resolves every host to loopback."""

import asyncio
import socket
import ssl
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

HOST = "service.office.invalid"


def write_certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=office")
    now, day = datetime.now(UTC), timedelta(days=1)
    names = [x509.DNSName(HOST), x509.IPAddress(ip_address("127.0.0.1"))]
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = draft.add_extension(x509.SubjectAlternativeName(names), False).sign(key, SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(signed.public_bytes(Encoding.PEM) + private)
    return path


class ProxyNetwork:
    """The proxy, and TLS termination in front of a test's plain servers."""

    def __init__(self, loop, certificate):
        self._loop, self._tls = loop, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)
        self.servers, self.hosts, self.logins, self.seen = [], [], [], bytearray()
        self.refuses = False
        self._ports = {False: self._listen(self._proxy), True: self._listen(self._proxy, self._tls)}

    def proxy(self, prefix):
        return f"{prefix}127.0.0.1:{self._ports[prefix.startswith('https')]}"

    def secured(self, url, host=HOST):
        """Return an https URL that leads to a plain server on loopback."""

        async def terminate(reader, writer):
            await _join(reader, writer, urlsplit(url).port, b"", bytearray())

        return f"https://{host}:{self._listen(terminate, self._tls)}"

    def _listen(self, handle, tls=None):
        starting = asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls)
        self.servers.append(asyncio.run_coroutine_threadsafe(starting, self._loop).result())
        return self.servers[-1].sockets[0].getsockname()[1]

    async def _proxy(self, reader, writer):
        first = await reader.readexactly(1)
        greet = {b"\4": self._socks4, b"\5": self._socks5}.get(first, self._http)
        host, port, (granted, refused), early = await greet(first, reader, writer)
        self.hosts.append(host)
        writer.write(refused if self.refuses else granted)
        if self.refuses:
            writer.close()
        else:
            await _join(reader, writer, port, early, self.seen)

    async def _http(self, first, reader, writer):
        head = first + await reader.readuntil(b"\r\n\r\n")
        method, target = head.decode().split()[:2]
        for line in head.splitlines():
            if line.lower().startswith(b"proxy-authorization:"):
                self.logins.append(b64decode(line.split()[-1]).decode())
        place = urlsplit(f"//{target}" if method == "CONNECT" else target)
        refused = b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
        if method == "CONNECT":
            return place.hostname, place.port, (b"HTTP/1.1 200 OK\r\n\r\n", refused), b""
        early = head.replace(f"http://{place.netloc}".encode(), b"", 1)
        return place.hostname, place.port, (b"", refused), early

    async def _socks4(self, first, reader, writer):
        fixed = await reader.readexactly(7)
        if user := (await reader.readuntil(b"\0"))[:-1]:
            self.logins.append(user.decode())
        host = socket.inet_ntoa(fixed[3:])
        if host.startswith("0.0.0."):
            host = (await reader.readuntil(b"\0"))[:-1].decode()
        return host, int.from_bytes(fixed[1:3]), (b"\0Z" + bytes(6), b"\0[" + bytes(6)), b""

    async def _socks5(self, first, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        if 2 in await counted():
            writer.write(b"\5\2")
            await reader.readexactly(1)
            self.logins.append(f"{(await counted()).decode()}:{(await counted()).decode()}")
            writer.write(b"\1\0")
        else:
            writer.write(b"\5\0")
        is_name = (await reader.readexactly(4))[3] == 3
        host = (
            (await counted()).decode() if is_name else socket.inet_ntoa(await reader.readexactly(4))
        )
        replies = (b"\5\0\0\1" + bytes(6), b"\5\2\0\1" + bytes(6))
        return host, int.from_bytes(await reader.readexactly(2)), replies, b""


async def _join(reader, writer, port, early, seen):
    async def copy(source, target):
        with suppress(OSError):
            while block := await source.read(1 << 16):
                seen.extend(block)
                target.write(block)
                await target.drain()
        target.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    seen.extend(early)
    far_writer.write(early)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@contextmanager
def running_proxy(certificate):
    async def stop():
        for server in network.servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    network = ProxyNetwork(loop, certificate)
    try:
        yield network
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
