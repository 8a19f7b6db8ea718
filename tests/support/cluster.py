"""A real PostgreSQL and a real Temporal server on loopback, and workers in processes of their own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psycopg

from tests.support.command import ROOT, wait_until

PROGRAMS = ("initdb", "postgres", "temporal")
LEASE_SECONDS = 4


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Postgres(AbstractContextManager):
    def __init__(self):
        self._folder, self.port = Path(tempfile.mkdtemp()), free_port()
        # It refuses to run as root.
        self._as = {"user": "nobody", "cwd": self._folder} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(self._folder, "nobody")
        command = [
            shutil.which("initdb"),
            "-D",
            self._folder / "data",
            "-U",
            "owner",
            "-A",
            "trust",
            "--no-sync",
        ]
        subprocess.run([*command, "-E", "UTF8", "--no-locale"], check=True, capture_output=True, **self._as)
        self.start()
        self.ask("CREATE ROLE llmv_sandbox LOGIN")

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def url(self, database="postgres", role="owner"):
        return f"postgresql://{role}@127.0.0.1:{self.port}/{database}"

    def start(self):
        command = [shutil.which("postgres"), "-D", self._folder / "data", "-h", "127.0.0.1", "-k", ""]
        self.process = subprocess.Popen(
            [*command, "-p", str(self.port)], stderr=subprocess.DEVNULL, **self._as
        )
        wait_until(self._answers)

    def crash(self):
        """With no checkpoint, so that the next start has to recover."""
        self.process.send_signal(3)
        self.process.wait()

    def new_database(self):
        self.ask(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return name

    def ask(self, statement, database="postgres", role="owner"):
        with psycopg.connect(self.url(database, role), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return None if cursor.description is None else cursor.fetchall()

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return self.ask("SELECT 1")


class Temporal(AbstractContextManager):
    def __init__(self):
        self.address = f"127.0.0.1:{(port := free_port())}"
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: self("operator", "namespace", "describe", "-n", "default").returncode == 0)

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def __call__(self, *words):
        return subprocess.run(["temporal", *words, "--address", self.address], capture_output=True, text=True)


class Cluster(AbstractContextManager):
    """A database of its own, on shared servers."""

    def __init__(self, postgres, temporal, models_url, folder):
        self.postgres, self.temporal, self._models_url, self._folder = postgres, temporal, models_url, folder
        self.database, self.workers = postgres.new_database(), []
        self.flags = ("--temporal", temporal.address, "--database", postgres.url(self.database))

    def __exit__(self, *_):
        for worker in self.workers:
            with worker:
                worker.kill()

    @property
    def log(self):
        return (self._folder / "workers.log").read_text()

    def words(self, role, flags=()):
        url = self.postgres.url(self.database, "llmv_sandbox" if role == "sandbox" else "owner")
        models = ["--base-url", self._models_url] if role == "judge" and "--endpoint" not in flags else []
        return ["worker", "--role", role, "--temporal", self.temporal.address, "--database", url, *models]

    def start(self, role, count=1, *, code=ROOT, flags=()):
        variables = {**os.environ, "PYTHONPATH": str(code), "LLMV_LEASE_SECONDS": str(LEASE_SECONDS)}
        with (self._folder / "workers.log").open("a") as log:
            command = [sys.executable, "-P", "-m", "verifier", *self.words(role, flags), *map(str, flags)]
            streams = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
            started = [subprocess.Popen(command, env=variables, **streams) for _ in range(count)]
        self.workers += started
        for worker in started:
            assert worker.stdout.readline() == f"The {role} worker is ready.\n", self.log
        return started

    def ask(self, statement):
        return self.postgres.ask(statement, self.database)
