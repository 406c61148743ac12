"""Real PostgreSQL, Temporal and worker processes, on loopback and in a folder of their own."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psycopg
import pytest

ROOT = Path(__file__).parents[3]
INSPAN = Path(sys.executable).with_name("inspan")
INSTALL = "micromamba create -y -p .scratch/cluster -c conda-forge postgresql temporalio-cli"
PASSWORD = "pg-secret-5f2a"
# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def find(name, **user):
    """The first copy that runs: under .scratch/cluster, on PATH, or where Debian puts PostgreSQL."""
    folders = [ROOT / ".scratch/cluster/bin", *os.get_exec_path(), *glob.glob("/usr/lib/postgresql/*/bin")]
    for folder in folders:
        if found := shutil.which(name, path=folder):
            try:
                subprocess.run([found, "--version"], capture_output=True, check=True, cwd="/", **user)
                return Path(found).resolve()
            except (OSError, subprocess.CalledProcessError):
                pass
    pytest.exit(f"`{name}` is missing, or cannot be run. Install it with:\n  {INSTALL}", returncode=1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Process:
    def __init__(self, command, log, ready, env=(), **options):
        self.log = log
        offset = log.stat().st_size if log.exists() else 0
        self._ready = lambda: ready.encode() in log.read_bytes()[offset:]
        clean = {"PATH": os.defpath, "HOME": str(log.parent), "INSPAN_HOME": str(log.parent), **dict(env)}
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, env=clean, **options
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise AssertionError(f"it did not start:\n{self.log.read_text()}")
            time.sleep(0.05)
        return self

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(60)


class Postgres:
    def __init__(self, initdb, folder, *options):
        self._options = options
        self._program, self._folder, self.port = initdb.with_name("postgres"), folder, free_port()
        (folder / "password").write_text(PASSWORD)
        if UNPRIVILEGED:
            for path in (folder, folder / "password"):
                os.chown(path, UNPRIVILEGED["user"], UNPRIVILEGED["group"])
        flags = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [initdb, *flags.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL, **UNPRIVILEGED
        )
        self.start()

    def start(self):
        command = [self._program, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", *self._options]
        self._server = Process(
            command, self._folder / "log", "ready to accept connections", cwd=self._folder, **UNPRIVILEGED
        ).wait_until_ready()

    def stop(self):
        self._server.stop(signal.SIGQUIT)  # No checkpoint: the next start recovers as after a crash.

    def dsn(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        sql(self.dsn("postgres"), f"CREATE DATABASE {name}")
        sql(self.dsn("postgres"), "CHECKPOINT")  # Or a recovery would replay every earlier test.
        return self.dsn(name)


def sql(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def start_temporal(program, folder):
    port = free_port()
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]  # It would call home.
    return Process(command, folder / "log", f":{port}").wait_until_ready(), f"127.0.0.1:{port}"


def start_worker(dsn, address, queue, folder, *options):
    command = [INSPAN, "worker", "tests.live.cluster.app:agent"]
    return Process(
        [*command, "--queue", queue, *options],
        folder / f"worker-{uuid.uuid4().hex[:8]}.log",
        "serving",
        {"DATABASE_URL": dsn, "TEMPORAL_ADDRESS": address, "LEDGER": str(folder)},
        cwd=ROOT,
    )
