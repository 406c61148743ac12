"""A real squid and a TLS origin, in a network namespace that has only loopback.

Needs Linux with `squid`, `openssl`, `unshare` and `ip`. Without them the run fails; it never skips.
"""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.access.fakes import Vendor

SEARCHED = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def program(*names):
    for name in names:
        if found := shutil.which(name, path=SEARCHED):
            return found
    pytest.exit(f"{names[0]} is missing: apt-get install squid openssl iproute2 util-linux", returncode=1)


def interfaces():
    listing = subprocess.check_output([program("ip"), "-o", "address", "show", "up"], text=True)
    return {line.split()[1] for line in listing.splitlines()}


def pytest_configure(config):
    program("squid"), program("openssl")
    if os.environ.get("INSPAN_TEST_NAMESPACE"):
        subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
        assert interfaces() == {"lo"}
        return
    config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
    # Without root, a user namespace grants the right to raise loopback; squid must not believe it is root.
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    command = [program("unshare"), "--net", *as_user, sys.executable, "-m", "pytest"]
    os.execve(
        command[0], [*command, *config.invocation_params.args], {**os.environ, "INSPAN_TEST_NAMESPACE": "1"}
    )


@pytest.fixture(scope="session")
def folder():
    """Open to all, since squid gives up root."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.fixture(scope="session")
def authority(folder):
    """A test authority's PEM file. It has signed `server.pem` for the origin's and the proxy's names."""
    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for arguments in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"{new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:vendor.test,DNS:localhost",
    ):
        subprocess.run([program("openssl"), *arguments.split()], cwd=folder, check=True, capture_output=True)
    (folder / "server.key").chmod(0o644)
    return folder / "ca.pem"


class Squid:
    plain, secure = "127.0.0.1:3128", "localhost:3129"

    def __init__(self, log):
        self._log, self._start = log, log.stat().st_size

    def logged(self, count):
        """This test's entries, as (status, user, method, URL). A tunnel is logged once it has closed."""
        deadline = time.monotonic() + 10
        while len(lines := self._log.read_text()[self._start :].splitlines()) < count:
            assert time.monotonic() < deadline, lines
            time.sleep(0.02)
        return [tuple(line.split()) for line in lines]


@pytest.fixture(scope="session")
def squid_log(folder, authority):
    digest = subprocess.check_output([program("openssl"), "passwd", "-apr1", "p@ss-w0rd"], text=True)
    (folder / "users").write_text(f"ada:{digest}")
    (folder / "hosts").write_text("127.0.0.1 vendor.test blocked.test impostor.test\n")
    (folder / "squid.conf").write_text(f"""
http_port {Squid.plain}
https_port 127.0.0.1:3129 tls-cert={folder}/server.pem tls-key={folder}/server.key
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname proxy.test
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users
acl known proxy_auth REQUIRED
acl blocked dstdomain blocked.test
acl requests method GET POST CONNECT
http_access deny !known
http_access deny blocked
http_access allow all
logformat brief %>Hs %un %rm %ru
access_log stdio:{folder}/access.log logformat=brief requests
cache_log {folder}/cache.log
cache deny all
cache_mem 0
max_filedescriptors 1024
pid_filename none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
""")
    with subprocess.Popen(
        [program("squid"), "-N", "-n", f"test{os.getpid()}", "-f", folder / "squid.conf"]
    ) as process:
        try:
            deadline = time.monotonic() + 30
            while not listening(3129):
                assert process.poll() is None and time.monotonic() < deadline, (
                    folder / "cache.log"
                ).read_text()
                time.sleep(0.05)
            yield folder / "access.log"
        finally:
            process.terminate()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def squid(squid_log):
    return Squid(squid_log)


@pytest.fixture
def tls(folder, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


@pytest.fixture
async def vendor(tls):
    """Only squid can resolve its name, so whatever reaches it went through the proxy."""
    async with Vendor("vendor.test", tls) as server:
        yield server
