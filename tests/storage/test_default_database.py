"""A flow has one default database, from whichever folder it is started."""

import shutil
import subprocess
import sys

import pytest
from support.project import call, say
from support.steps import pay

import handrail
from handrail import ConfigError

FLOW = """
    flow: refunds
    tool: {name: payment.refund, once_per: order_id}
    agent: {name: clerk, system: clerk, tools: payment.refund}
"""


class Shop:
    """A flow in `shop/flows`, with no database named."""

    def __init__(self, project):
        self.project, self.root = project, project.folder
        project.monkeypatch.delenv("HANDRAIL_DB")
        project.monkeypatch.setenv("HOME", str(self.enter("home")))
        shutil.move(self.root / "tools.py", self.enter("shop/flows"))
        self.flow = project.write("shop/flows/flow.yaml", FLOW)
        project.script("clerk", call("payment.refund", order_id="A", amount=5), say())

    def enter(self, name):
        (folder := self.root / name).mkdir(parents=True, exist_ok=True)
        self.project.monkeypatch.chdir(folder)
        return folder

    def start_in(self, name, path=None, **options):
        self.enter(name)
        with handrail.compile(path or self.flow, **options) as flow:
            return flow.invoke("go")

    def start_without_a_note_in(self, name):
        """As versions did that kept a database under each folder they were started from."""
        self.start_in(name, db=self.enter(f"{name}/.handrail") / "runs.db")

    def databases(self):
        return sorted(
            path.parents[1].relative_to(self.root).as_posix() for path in self.root.rglob("runs.db")
        )


@pytest.fixture
def shop(project):
    return Shop(project)


@pytest.mark.parametrize("first", ["shop/flows", "shop", "elsewhere"])
def test_it_is_made_under_the_folder_of_the_first_start_and_found_from_any_other(project, shop, first):
    for folder in (first, "shop/flows", "shop", "shop/flows/deeper", "elsewhere", "far/away"):
        assert shop.start_in(folder).status == "completed"
    assert project.paid() == [5] and shop.databases() == [first]
    assert (shop.flow.parent / ".handrail/flow.yaml.location").is_file()


def test_a_relative_path_and_a_link_lead_to_the_same_database(project, shop):
    (shop.root / "link").symlink_to(shop.flow.parent)
    shop.start_in("shop", "flows/flow.yaml")
    shop.start_in("elsewhere", "../link/flow.yaml")
    assert project.paid() == [5] and shop.databases() == ["shop"]


def test_show_and_decide_find_it_beside_the_flow_and_where_it_was_started(project, shop):
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    shop.start_in("shop")
    run = shop.start_in("elsewhere")
    assert run.pending[0].id in project.cli("show", run.run_id).stdout
    shop.enter("shop/flows")
    assert project.json("decide", run.pending[0].id, "approve")["status"] == "completed"
    assert project.paid() == [899] and shop.databases() == ["shop"]


@pytest.mark.parametrize(
    ("old", "now"),
    [("elsewhere", "elsewhere"), ("shop/flows", "far"), ("shop", "far"), ("shop", "shop/flows")],
)
def test_a_database_from_before_is_adopted_in_the_current_folder_or_around_the_flow(project, shop, old, now):
    shop.start_without_a_note_in(old)
    shop.start_in(now)
    shop.start_in("yet/another")
    assert project.paid() == [5] and shop.databases() == [old]


def test_another_flows_database_neither_takes_the_flow_over_nor_stops_it(project, shop):
    other = project.write("other/flow.yaml", "{flow: other, agent: {name: a, system: other}}")
    project.script("other", say())
    shop.start_in("other", other)
    shop.start_in("shop")
    assert shop.start_in("other").status == "completed"
    assert project.paid() == [5] and shop.databases() == ["other", "shop"]


def test_runs_of_one_flow_in_two_databases_are_an_error_until_one_is_named(project, shop):
    shop.start_without_a_note_in("shop/flows")
    shop.start_without_a_note_in("elsewhere")
    with pytest.raises(handrail.ConfigError, match="has runs in two databases") as raised:
        shop.start_in("elsewhere")
    assert all(f"{name}/.handrail/runs.db" in str(raised.value) for name in ("shop/flows", "elsewhere"))
    assert shop.start_in("elsewhere", db=".handrail/runs.db").status == "completed"
    assert project.paid() == [5, 5]


def test_a_project_that_is_moved_keeps_its_database(project, shop):
    shop.start_in("shop")
    moved = (shop.root / "shop").rename(shop.root / "moved")
    shop.start_in("elsewhere", moved / "flows/flow.yaml")
    assert project.paid() == [5] and shop.databases() == ["moved"]


def test_a_database_that_has_gone_from_another_folder_is_not_replaced_until_its_note_is_deleted(
    project, shop
):
    shop.start_in("elsewhere")
    shutil.rmtree(shop.root / "elsewhere/.handrail")
    with pytest.raises(ConfigError, match="is gone, and a new one would not know its writes"):
        shop.start_in("shop")
    assert project.paid() == [5]
    (shop.flow.parent / ".handrail/flow.yaml.location").unlink()
    shop.start_in("shop")
    assert project.paid() == [5, 5] and shop.databases() == ["shop"]


RACER = """
import sys
from pathlib import Path

import handrail
from handrail import ConfigError

for path in map(Path, sys.argv[1:]):
    with handrail.compile(path) as flow:
        path.with_name(f"{Path.cwd().name}.ready").touch()
        while len(list(path.parent.glob("*.ready"))) < 2:
            pass
        flow.invoke("go")
"""


def test_first_starts_that_race_from_two_folders_agree(project, shop):
    paths = []
    for number in range(8):
        text = f"""
            flow: refunds-{number}
            tool: {{name: payment.refund, once_per: order_id}}
            step: {pay("pay", number + 1, f"order-{number}")}
        """
        paths.append(project.write(f"shop/{number}/flow.yaml", text))
        shutil.copy(shop.flow.with_name("tools.py"), paths[-1].parent)
    racers = []
    for folder in ("here", "there"):
        command = [sys.executable, "-c", RACER, *paths]
        racers.append(project.enter_context(subprocess.Popen(command, cwd=shop.enter(folder))))
        project.callback(racers[-1].kill)
    assert [racer.wait() for racer in racers] == [0, 0]
    assert sorted(project.paid()) == list(range(1, 9))
