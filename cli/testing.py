"""The commands that try a flow out: `test` and `replay`."""

import logging
import textwrap
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from handrail.cli.options import (
    AsJson,
    Db,
    RunId,
    Tenant,
    compiled_flow,
    database_at,
    stored_flow,
    write_file,
)
from handrail.cli.reporting import FAILED, lines, output_to_stderr, print_json, reported, set_up_logging
from handrail.core.errors import FlowError, InputError
from handrail.core.identity import checked_id
from handrail.core.loops import run_sync
from handrail.core.text import printable
from handrail.evaluation.names import TESTS, beside
from handrail.storage import runs

if TYPE_CHECKING:
    from handrail.evaluation.testing import Result

SHOWN_BEFORE = 8


def test(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="[PATH]...", help="Flows, scenario files or folders. Default: here."),
    ] = None,
    only: Annotated[str, Option("-k", metavar="TEXT", help="Only scenarios with this in their name.")] = "",
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    every_route: Annotated[bool, Option("--all-routes", help="Fail if a route is never taken.")] = False,
    as_json: AsJson = False,
) -> None:
    """Play the scenarios beside a flow, with a scripted model. It needs no key."""
    from handrail.evaluation.files import find_tests
    from handrail.evaluation.junit import junit_xml

    set_up_logging(logging.ERROR)  # a failed scenario's story has what a warning would say

    def say(text: str) -> None:
        if not as_json:
            print(lines(text), flush=True)

    with reported(as_json):
        found = {str(path): _test_file(path, only, say) for path in dict.fromkeys(find_tests(paths or ["."]))}
        results = [result for of_file, _ in found.values() for result in of_file]
        if not results:
            where = (
                f"has '{only}' in its name"
                if found
                else "was found; flow.yaml's go in flow.test.yaml, beside it"
            )
            raise InputError(f"no scenario {where}")
        if junit:
            write_file(junit, junit_xml({file: of_file for file, (of_file, _) in found.items()}))
    failed = sum(bool(result.failure) for result in results)
    is_ok = not failed and not (every_route and any(untaken for _, untaken in found.values()))
    if as_json:
        files = [
            {"file": file, "scenarios": list(map(asdict, of_file)), "routes_not_taken": untaken}
            for file, (of_file, untaken) in found.items()
        ]
        print_json({"ok": is_ok, "files": files})
    say(
        f"{len(results) - failed} passed"
        + (f", {failed} failed" if failed else "" if is_ok else ", but a route was never taken")
    )
    raise typer.Exit(0 if is_ok else FAILED)


def _test_file(path: Path, only: str, say: Callable[[str], None]) -> tuple[list["Result"], list[str]]:
    """Its results, and the routes that none of them took."""
    from handrail.evaluation.testing import Result, Suite

    say(str(path))
    try:
        with output_to_stderr():
            suite = Suite.load(path)
    except (FlowError, InputError) as error:
        say(f"{error}\n")
        return [Result("(reading the files)", 0, str(error))], []
    try:
        for scenario in (each for each in suite.scenarios if only.casefold() in each.name.casefold()):
            with output_to_stderr():
                result = run_sync(suite.run(scenario))
            say(f"  {'FAILED' if result.failure else 'ok    '}  {printable(result.name)}")
            if result.failure:
                say(textwrap.indent(result.failure, " " * 10))
    finally:
        run_sync(suite.compiled.plan.disconnect())
    routes = suite.routes()
    untaken = [route for route, is_taken in routes.items() if not is_taken]
    if routes:
        say(
            f"  {len(routes) - len(untaken)} of {len(routes)} routes taken"
            + "".join(f"\n    never: {r}" for r in untaken)
        )
    say("")
    return suite.results, untaken


def replay(
    run_id: RunId,
    flow: Annotated[
        str | None, Option("--flow", metavar="EDITED", help="Default: the flow as the run began with it.")
    ] = None,
    save: Annotated[bool, Option("--save", help="Add the run to the flow's scenario file.")] = False,
    to: Annotated[Path | None, Option(metavar="FILE", help="Add it to this scenario file instead.")] = None,
    tenant: Tenant = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Run again from the recording, with no model call and no effect, and show the first difference."""
    from handrail.evaluation import replay as replaying
    from handrail.evaluation.saving import add_scenario
    from handrail.evaluation.trace import read_trace

    set_up_logging()
    with database_at(db, as_json) as database, output_to_stderr():
        record = database.read_now(runs.find, checked_id("run id", run_id), tenant)
        compiled = (
            compiled_flow(flow)
            if flow
            else stored_flow(record, database.read_now(runs.flow_text, record.flow_digest))
        )
        recording = run_sync(read_trace(database, record))
        try:
            outcome = run_sync(replaying.replay(compiled, recording))
        finally:
            run_sync(compiled.plan.disconnect())
        saved = to or (beside(Path(compiled.text.path), TESTS) if save else None)
        if saved:
            replaying.require_whole(recording, outcome)
            add_scenario(saved, replaying.as_scenario(recording, compiled.plan), compiled.plan)
    if as_json:
        print_json(
            {
                "run_id": record.id,
                "differs": outcome.differs,
                **asdict(outcome),
                "saved": saved and str(saved),
            }
        )
    else:
        shown = [f"  {sentence}" for sentence in outcome.same]
        if outcome.differs:
            shown = [*shown[-SHOWN_BEFORE:], f"- {outcome.recorded}", f"+ {outcome.replayed}"]
            shown += [f"  ({outcome.why})"] if outcome.why else []
            shown.append(
                f"The replay (+) first differs from the recording (-) at event {len(outcome.same) + 1}."
            )
        else:
            shown.append(
                "The replay does the same. Its replies are the recorded ones, so it does not test prompts."
            )
        print("\n".join(map(printable, shown + ([f"Saved as a scenario in {saved}."] if saved else []))))
    raise typer.Exit(FAILED if outcome.differs else 0)
