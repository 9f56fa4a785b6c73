"""The `eval` command."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from handrail.cli.options import AsJson, FlowFile, compiled_flow, json_value, write_file
from handrail.cli.reporting import FAILED, output_to_stderr, print_json, reported, set_up_logging
from handrail.core.errors import InputError
from handrail.core.loops import run_sync
from handrail.evaluation.names import CASES, beside

SHOWN_SHORTFALLS = 3


def evaluate(
    flow: FlowFile,
    cases: Annotated[Path | None, Option(metavar="FILE", help="Default: flow.eval.yaml, beside it.")] = None,
    trials: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Runs of each case.")] = 5,
    concurrency: Annotated[int, Option(min=1, metavar="N", help="Runs at once.")] = 4,
    real_writes: Annotated[
        bool, Option("--real-writes", help="Let writes with no stub run, in every trial.")
    ] = False,
    save: Annotated[Path | None, Option(metavar="FILE", help="Write the result as JSON.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Fail if worse than this saved result.")
    ] = None,
    tolerance: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="How much worse is let pass.")
    ] = 0.1,
    min_completion: Annotated[float, Option(min=0, max=1, metavar="SHARE", help="Fail below this.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Run cases against the flow's live model, several times each, and report how well it does."""
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    from handrail.cli.display import console
    from handrail.evaluation import scoring
    from handrail.evaluation.files import read_scenarios

    set_up_logging()
    with reported(as_json), output_to_stderr():
        compiled = compiled_flow(flow)
        name, chosen = compiled.plan.name, read_scenarios(cases or beside(Path(flow), CASES), compiled.plan)
        before = baseline and scoring.saved_figures(_read(baseline), name, (case.name for case in chosen))
        err = console(stderr=True)
        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=err,
            disable=not err.is_terminal,
        ) as bar:
            task = bar.add_task("Trials", total=trials * len(chosen))

            def on_trial() -> None:
                bar.advance(task)
                if not err.is_terminal:
                    err.print(f"trial {bar.tasks[0].completed:.0f} of {trials * len(chosen)}")

            real: Any = "all" if real_writes else "reads"
            done = run_sync(scoring.evaluate(compiled, chosen, trials, concurrency, real, on_trial))
        result = scoring.report(name, done)
        worse = scoring.regressions(result["figures"], before or {}, tolerance)
        if result["figures"]["completion"] < min_completion and "completion" not in worse:
            worse.append("completion")
    if as_json:
        print_json(result | {"ok": not worse, "too_poor": worse})
    else:
        _print(result, before or {}, worse)
    if save:
        with reported():  # last, so that the figures are not lost with it
            write_file(save, json.dumps(result, indent=1).encode())
    raise typer.Exit(FAILED if worse else 0)


def _read(path: Path) -> Any:
    try:
        return json_value(path.read_text("utf-8", errors="replace"), "the baseline")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _print(result: dict[str, Any], before: dict[str, Any], worse: list[str]) -> None:
    from handrail.cli.display import brief, print_table
    from handrail.evaluation.scoring import MEASURES

    def shown(name: str, value: float | None) -> str:
        return (
            "-"
            if value is None
            else f"{value:.0%}"
            if MEASURES[name].is_share
            else f"{round(value, 2 if value > 1 else 5):g}"
        )

    rows = []
    for case, figures in result["cases"].items():
        firsts = Counter(
            t["shortfalls"][0] for t in result["trials"] if t["case"] == case and t["shortfalls"]
        )
        causes = (
            f"{count}x {brief(' '.join(text.split()), 120)}"
            for text, count in firsts.most_common(SHOWN_SHORTFALLS)
        )
        rows.append([case, shown("completion", figures["completion"]), "\n".join(causes)])
    print_table(["case", "completed", "fell short by"], rows)
    print()
    print_table(
        [f"{len(result['trials'])} trials", "now", "baseline" if before else "", ""],
        (
            [
                MEASURES[name].title,
                shown(name, value),
                shown(name, before.get(name)) if before else "",
                "TOO POOR" * (name in worse),
            ]
            for name, value in result["figures"].items()
        ),
    )
