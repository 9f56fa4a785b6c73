"""Which database to open: the one that is named, or else the flow's own.

A flow's default database is made under the folder that it is first started from. A note beside the flow
then says where that is, so that a start from another folder finds the same ledger.
"""

import logging
import os
import re
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from handrail.core.data import digest, unpack
from handrail.core.errors import ConfigError, StorageError, needs_extra
from handrail.storage.database import Database
from handrail.storage.sqlite import SqliteDatabase, create_private

log = logging.getLogger("handrail")
FOLDER, FILE = ".handrail", "runs.db"
_NO_FILE = re.compile(
    r"://|^\s*(sqlite|postgres)[\w+]*:|:.*@|(^|\s)(host|dbname|user|password)\s*=", re.IGNORECASE
)


def open_database(
    url: str | os.PathLike[str] | None, *, create: bool = True, flow: tuple[str, str] | None = None
) -> Database:
    """Nothing is opened until the first transaction. `flow` is the path and name of the flow to be run."""
    url = os.fspath(url or os.environ.get("HANDRAIL_DB") or "")
    if not url and flow:
        return SqliteDatabase(partial(_database_of_flow, Path(flow[0]).resolve(), flow[1], Path.cwd()))
    if not url:
        return SqliteDatabase(database_of_folder(Path.cwd()), create)
    if url.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", "PostgreSQL"):
            from handrail.storage.postgres import PostgresDatabase
        return PostgresDatabase(url)
    path = url.removeprefix("sqlite:///")
    if not path or _NO_FILE.search(path):
        scheme = re.split(r"[^\w+]", url)[0]  # the rest may hold a password
        raise ConfigError(
            f"cannot use this '{scheme}' database URL; write sqlite:///PATH or postgresql://..."
        )
    return SqliteDatabase(None if path == ":memory:" else Path(path).expanduser().absolute(), create)


def database_of_folder(folder: Path) -> Path:
    """Its own, or else the one that a flow in it or started from it uses."""
    own = folder / FOLDER / FILE
    return own if own.is_file() else _read_note(_note(folder, FILE)) or own


def _database_of_flow(flow: Path, name: str, started_in: Path) -> Path:
    # The second is for a flow in a folder that cannot be written to.
    notes = [_note(flow.parent, flow.name), _note(Path.home(), digest(str(flow)))]
    here = database_of_folder(started_in)
    chosen = next(filter(None, map(_read_note, notes)), None)
    for note in notes if not chosen else ():
        # One that was beside its note has been removed on purpose.
        if (lost := _named_in(note)) and lost.parent != note.parent.resolve():
            raise ConfigError(
                f"the database of the flow '{name}', {lost}, is gone, and a new one would not know its writes; "
                f"name it with --db, db= or HANDRAIL_DB, or delete {note} to start afresh"
            )
    chosen = chosen or _keep_note(notes, _first_choice(flow, name, here))
    for other in {here, flow.parent / FOLDER / FILE}:
        if other.is_file() and not other.samefile(chosen) and _has_runs(other, flow):
            raise ConfigError(
                f"the flow '{name}' has runs in two databases, {chosen} and {other}, and neither knows the "
                "other's writes; name one with --db, db= or HANDRAIL_DB, or move one away"
            )
    for folder in (flow.parent, started_in):
        if not database_of_folder(folder).is_file():
            with suppress(OSError):
                _write_note(_note(folder, FILE), chosen)
    return chosen


def _first_choice(flow: Path, name: str, here: Path) -> Path:
    beside = database_of_folder(flow.parent)
    around = [folder / FOLDER / FILE for folder in flow.parents]
    used = (path for path in [here, beside] if path.is_file() and _has_runs(path, flow, name))
    above = (path for path in around if path.is_file() and _has_runs(path, flow))
    chosen = next(used, None) or next(above, None) or (beside if beside.is_file() else here)
    create_private(chosen)
    return chosen


def _has_runs(database: Path, flow: Path, or_named: str = "") -> bool:
    query = "SELECT body FROM flows WHERE digest IN (SELECT flow_digest FROM runs)"
    with (
        suppress(sqlite3.Error, StorageError),
        closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection,
    ):
        if or_named and connection.execute("SELECT 1 FROM runs WHERE flow_name = ?", [or_named]).fetchone():
            return True
        return any(Path(unpack(body)["path"]).resolve() == flow for (body,) in connection.execute(query))
    return False


def _note(folder: Path, subject: str) -> Path:
    return folder / FOLDER / f"{subject}.location"


def _read_note(note: Path) -> Path | None:
    """None if there is no note, or its database has been removed."""
    database = _named_in(note)
    return database if database and database.is_file() else None


def _named_in(note: Path) -> Path | None:
    try:
        return (note.parent.resolve() / os.fsdecode(note.read_bytes()).strip()).resolve()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _keep_note(notes: list[Path], database: Path) -> Path:
    """Returns what the note says, which is another database if another process wrote it first."""
    for note in notes:
        with suppress(OSError):
            return _write_note(note, database)
    raise ConfigError(
        f"cannot write {notes[0]}, which would say where the flow's database is; "
        "name the database with --db, db= or HANDRAIL_DB"
    )


def _write_note(note: Path, database: Path) -> Path:
    note.parent.mkdir(mode=0o700, exist_ok=True)
    folder, database = note.parent.resolve(), database.resolve()
    # Relative inside one project, which can then be moved.
    is_near = folder.is_relative_to(database.parents[1]) or database.is_relative_to(folder.parent)
    with NamedTemporaryFile(dir=folder) as draft:
        draft.write(os.fsencode(os.path.relpath(database, folder) if is_near else database) + b"\n")
        draft.flush()
        if note.exists() and not _read_note(note):
            log.warning("the database that %s named is gone, so %s is used from now on", note, database)
            note.unlink(missing_ok=True)
        with suppress(FileExistsError):
            os.link(draft.name, note)  # whole or not at all, and never over another's
    return _read_note(note) or database
