"""A real `handrail serve` process, with clients for its users."""

import json
import re
import subprocess

import httpx

from support.project import HANDRAIL

OPERATOR_TOKEN = "the-operators-own-token"


def token_of(user):
    return f"token-of-{user}".ljust(20, "-")


class Server:
    """Users are named `ana`, or `acme/ana` for another tenant than the default."""

    def __init__(self, project, arguments, users=None):
        self.project, self.log = project, project.folder / "server.log"
        if users:
            keys = [
                {
                    "token": token_of(name),
                    "tenant": name.rpartition("/")[0] or "default",
                    "user": name.rpartition("/")[2],
                    "permissions": list(held),
                }
                for name, held in users.items()
            ]
            project.monkeypatch.setenv("HANDRAIL_KEYS", str(project.write("keys.yaml", json.dumps(keys))))
            project.monkeypatch.setenv("HANDRAIL_TOKEN", OPERATOR_TOKEN)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*HANDRAIL, *arguments, "--port", "0"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        project.enter_context(self.process)
        project.callback(self.process.kill)
        self.announced = self.process.stdout.readline()
        assert self.announced, self.log.read_text()
        self.url = re.search(r"http://[^/]+", self.announced)[0]
        self.token = self.announced.partition("token=")[2].strip() or OPERATOR_TOKEN
        self.link = f"{self.url}/?token={self.token}"

    def link_for(self, user):
        return f"{self.url}/?token={token_of(user)}"

    def headers(self, user=None):
        return {"Authorization": f"Bearer {token_of(user) if user else self.token}"}

    def client(self, user=None):
        return self.project.enter_context(
            httpx.Client(base_url=self.url, headers=self.headers(user), timeout=60)
        )

    def stop(self):
        self.process.terminate()
        self.process.wait()


def serve(project, *arguments, users=None):
    return Server(project, ["serve", *(map(str, arguments) if arguments else ["flow.yaml"])], users)


def events_of(client, run_id, **options):
    """Yields a run's server-sent events as they come."""
    with client.stream("GET", f"/api/runs/{run_id}/events", **options) as response:
        assert response.status_code == 200
        yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def settled(client, run_id):
    return list(events_of(client, run_id))[-1]["data"]["run"]
