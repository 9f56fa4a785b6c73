import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from support.postgres import Cluster
from support.project import Project
from support.stored import WAITING, load

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_services(monkeypatch):
    """With no key and no URL, a test that forgets its scripted model fails instead of calling a real one."""
    own = (f"HANDRAIL_{each}" for each in ("DB", "MODEL", "TOKEN", "KEYS", "JW", "WEBHOOK"))
    settings = ("OPENAI_", "LANGSMITH_", "LANGCHAIN_", *own)
    for name in list(os.environ):
        if name.startswith(settings):
            monkeypatch.delenv(name)


def pytest_generate_tests(metafunc):
    if "project" in metafunc.fixturenames and (marker := metafunc.definition.get_closest_marker("databases")):
        metafunc.parametrize("project", marker.args or ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    on_postgres = getattr(request, "param", None) == "postgres"
    url = request.getfixturevalue("cluster").new_database() if on_postgres else None
    monkeypatch.chdir(tmp_path)
    with Project(tmp_path, monkeypatch, url) as made:
        yield made


@pytest.fixture
def released(project):
    """Opens one of the flows on the database that 0.1.0 left."""
    load(project, WAITING / "schema-2.sql")
    for path in WAITING.glob("*.yaml"):
        shutil.copy(path, project.folder)

    def compiled(name):
        return project.compile((WAITING / f"{name}.yaml").read_text("utf-8"))

    return compiled
