"""A private PostgreSQL cluster, on a Unix socket in a folder of its own."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.project import require_program


class Cluster:
    def __enter__(self):
        on_path = shutil.which("initdb")
        self._programs = max(
            Path("/usr/lib/postgresql").glob("*/bin"), default=Path(on_path or "/none/initdb").parent
        )
        require_program("initdb", self._programs)
        self._folder, self._numbers = Path(tempfile.mkdtemp(prefix="handrail-pg-")), itertools.count()
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run(
            "pg_ctl",
            "start",
            "-w",
            "-l",
            self._folder / "log",
            "-o",
            f"-c listen_addresses='' -k {self._folder}",
        )

    def stop(self):
        """As in a crash: nothing is flushed, and the next start recovers."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def _url(self, name):
        return f"postgresql://test:hunter2@/{name}?host={self._folder}"

    def new_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)
