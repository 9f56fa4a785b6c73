import os

import pytest
from hypothesis import HealthCheck, settings
from support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_services(monkeypatch):
    """With no key and no URL, a test that forgets its scripted model fails instead of calling a real one."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_")) or name in (
            "HANDRAIL_DB",
            "HANDRAIL_MODEL",
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Project(tmp_path, monkeypatch) as made:
        yield made
