"""The `handrail` command. Each command imports what it needs, so those that need little start at once."""

import typer

from handrail.cli import authoring, evaluating, history, running, serving, studio, testing, upkeep

app = typer.Typer(
    help="Check, run and inspect YAML agent flows.",
    epilog="Exit status: 0 completed, 1 failed or refused, 2 wrong call, 3 waiting for a person.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    authoring.init,
    authoring.check,
    testing.test,
    running.run,
    running.decide,
    running.resume,
    running.chat,
    serving.serve,
    studio.studio,
    serving.mcp,
    running.worker,
    upkeep.cancel,
    history.show,
    testing.replay,
    history.runs,
    history.stats,
    upkeep.memory,
    upkeep.prune,
    upkeep.erase,
    authoring.tools,
    authoring.graph,
    authoring.explain,
    authoring.schema,
):
    app.command()(command)
app.command("eval")(evaluating.evaluate)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(f"handrail {version_of('handrail')}")
        raise typer.Exit
