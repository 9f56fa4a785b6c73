"""Loading the Python files beside a flow, by path, so that each flow can have its own `tools.py`."""

import linecache
import sys
import threading
import traceback
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from handrail.compiler.language.source import Source, Span, Text
from handrail.compiler.report import Problem, Report
from handrail.core.data import digest
from handrail.core.text import suggest

_loaded: dict[Path, tuple[bytes, ModuleType]] = {}
_folders: set[Path] = set()
_loading = threading.RLock()


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class PythonFiles:
    def __init__(self, folder: Path, report: Report) -> None:
        self._folder, self._report = folder, report
        self._broken: set[Path] = set()
        self._sources: dict[str, Source] = {}

    def line(self, file: str, number: int) -> Span:
        """A line of a Python file, for a diagnostic."""
        if file not in self._sources:
            linecache.checkcache(file)
            self._sources[file] = Source(shown_path(Path(file)), "".join(linecache.getlines(file)))
        source = self._sources[file]
        index = min(number, len(source.lines)) - 1  # what was typed at a prompt has no lines
        line, start = source.lines[index], source.line_starts[index]
        return Span(source, start + len(line) - len(line.lstrip()), start + len(line))

    def module(self, path: Path) -> ModuleType | None:
        """None if the file fails to import, which is reported once."""
        if path in self._broken:
            return None
        try:
            with _loading:
                return _load(path)
        except (Exception, SystemExit) as error:
            self._broken.add(path)
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
            ]
            line = frames[-1].lineno if frames else getattr(error, "lineno", None)
            message = f"{path.name} fails to import: {type(error).__name__}: {error}"
            hint = "tool files are imported when a flow is checked; keep connections and secrets inside the functions"
            if isinstance(error, SyntaxError | ImportError | NameError):
                hint = (
                    "install what is missing"
                    if isinstance(error, ModuleNotFoundError)
                    else "correct this line"
                )
            self._report.add(self.line(str(path), line or 1), "import-failed", message, hint)
            return None

    def find(self, reference: Text) -> Any:
        """What `file.py:name` names, or None after reporting why there is nothing."""
        file, _, name = reference.rpartition(":")
        try:
            if not file.endswith(".py"):
                raise Problem(
                    reference,
                    "bad-value",
                    f"'{reference}' does not name something in a Python file",
                    "write file.py:name",
                )
            path = existing_file(self._folder, file, reference)
        except Problem as problem:
            self._report.add(*problem.details)
            return None
        target: Any = self.module(path)
        for attribute in name.split(".") if target else ():
            if getattr(target, attribute, None) is None:
                known = [other for other in dir(target) if not other.startswith("_")]
                where = reference.part(len(file) + 1, len(reference))
                self._report.add(
                    where, "bad-tool", f"{file} has no '{name}'", suggest(attribute, known, "it has")
                )
                return None
            target = getattr(target, attribute)
        return target


def existing_file(folder: Path, name: str, where: Text) -> Path:
    try:
        if (path := (folder / name).resolve()).is_file():
            return path
    except (OSError, ValueError):  # a name that no file can have
        pass
    similar = [other.name for other in folder.glob("*") if other.suffix == Path(name).suffix]
    raise Problem(
        where,
        "missing-file",
        f"there is no file '{name}'",
        suggest(name, sorted(similar), "beside the flow there is"),
    )


def _load(path: Path) -> ModuleType:
    code = path.read_bytes()
    if path in _loaded:
        if _loaded[path][0] == code:
            return _loaded[path][1]
    elif _file_of(sys.modules.get(path.stem)) == path:  # the program has imported it, and shares its state
        _loaded[path] = code, sys.modules[path.stem]
        return sys.modules[path.stem]
    package = ModuleType(f"handrail_flow_{digest(str(path.parent))[:8]}")
    package.__path__ = [str(path.parent)]
    sys.modules.setdefault(package.__name__, package)
    module = ModuleType(f"{package.__name__}.{path.stem}")
    module.__file__, module.__package__ = str(path), package.__name__
    sys.modules[module.__name__] = module
    _prefer_siblings(path.parent)
    sys.path.insert(0, str(path.parent))
    try:
        # Compiled afresh: a .pyc misses an edit made within a second, such as 500 to 100 in a rule.
        exec(compile(code, str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for imports inside functions
    _loaded[path] = code, module
    return module


def _prefer_siblings(folder: Path) -> None:
    """`import helpers` must find this folder's file, not that of a flow which was loaded earlier."""
    invalidate_caches()
    others = _folders - {folder}
    for sibling in folder.iterdir() if others else ():
        file = _file_of(sys.modules.get(sibling.stem))
        if file and (file.parent.parent if file.name == "__init__.py" else file.parent) in others:
            for name in [name for name in sys.modules if name.partition(".")[0] == sibling.stem]:
                del sys.modules[name]
    _folders.add(folder)


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None
