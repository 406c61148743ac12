"""Needs PostgreSQL and Temporal's CLI. Without them the run fails; it never skips."""

import tempfile
import uuid
from pathlib import Path

import pytest
from temporalio.client import Client

from inspan import Agent, PostgresSessions
from inspan.durable import DurableTurns
from tests.live.cluster import servers


@pytest.fixture(scope="session", autouse=True)
def programs():
    return servers.find("initdb", **servers.UNPRIVILEGED), servers.find("temporal")


@pytest.fixture(scope="session")
def postgres(programs):
    with tempfile.TemporaryDirectory() as folder:  # Not pytest's, which only its owner can enter.
        # Only processes crash here, and with fsync a recovery first syncs every test's database.
        server = servers.Postgres(programs[0], Path(folder), "-c", "fsync=off")
        yield server
        server.stop()


@pytest.fixture(scope="session")
def address(programs, tmp_path_factory):
    server, address = servers.start_temporal(programs[1], tmp_path_factory.mktemp("temporal"))
    yield address
    server.stop()


@pytest.fixture
def dsn(postgres):
    return postgres.new_database()


@pytest.fixture
def queue():
    return uuid.uuid4().hex


@pytest.fixture
async def client(address):
    return await Client.connect(address)


@pytest.fixture
async def sessions(dsn):
    async with Agent.define([PostgresSessions(dsn=dsn)]) as agent:
        yield agent.sessions


@pytest.fixture
def turns(client, sessions, queue):
    return DurableTurns(client, sessions, queue=queue)


@pytest.fixture
def start_worker(dsn, address, queue, tmp_path):
    started = []

    def start(*options):
        started.append(servers.start_worker(dsn, address, queue, tmp_path, *options))
        return started[-1]

    yield start
    for worker in started:
        worker.stop()
