"""Makes pytest collect each scenario in a flow's .test.yaml. It imports Handrail only if it finds one."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from handrail.evaluation.names import holds_scenarios

if TYPE_CHECKING:
    from handrail.evaluation.scenarios import Scenario
    from handrail.evaluation.testing import Suite


def pytest_collect_file(parent: pytest.Collector, file_path: Path) -> pytest.Collector | None:
    return ScenarioFile.from_parent(parent, path=file_path) if holds_scenarios(file_path) else None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from handrail.core.errors import HandrailError
        from handrail.evaluation.testing import Suite

        try:
            self.suite = Suite.load(self.path)
        except HandrailError as error:
            raise self.CollectError(str(error)) from None
        for scenario in self.suite.scenarios:
            yield ScenarioItem.from_parent(self, name=scenario.name, suite=self.suite, scenario=scenario)

    def teardown(self) -> None:
        from handrail.core.loops import run_sync

        run_sync(self.suite.compiled.plan.disconnect())


class ScenarioItem(pytest.Item):
    def __init__(self, *, suite: "Suite", scenario: "Scenario", **options: Any) -> None:
        super().__init__(**options)
        self._suite, self._scenario = suite, scenario

    def runtest(self) -> None:
        from handrail.core.loops import run_sync

        if failure := run_sync(self._suite.run(self._scenario)).failure:
            pytest.fail(failure, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.name
