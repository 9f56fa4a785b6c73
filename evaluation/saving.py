"""Adding a scenario to a file."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

from handrail.compiler.language.source import Text
from handrail.compiler.language.yaml_tree import load
from handrail.core.data import encodable
from handrail.core.errors import ConflictError, FlowError, InputError
from handrail.evaluation.files import read_scenarios
from handrail.evaluation.scenarios import Scenario
from handrail.nodes.plan import Plan


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Also quote what only our reader would take for a number, such as 1e3."""
        style = None if Text(data, None, True).typed() == data else "'"  # type: ignore[arg-type]
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def add_scenario(path: Path, scenario: Scenario, plan: Plan) -> None:
    """Add to the file's text, so that its comments stay. If the result would not read back, nothing changes."""
    data = encodable(scenario.model_dump(mode="json", by_alias=True, exclude_unset=True))
    entry = yaml.dump(
        [data], Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=110, default_flow_style=None
    )
    before = read_scenarios(path, plan) if path.exists() else []
    if any(other.name == scenario.name for other in before):
        raise ConflictError(f"{path} already has a scenario named '{scenario.name}'")
    text = load(path, str(path)).text.rstrip("\n") + "\n\n" if before else "scenarios:\n"
    indent = re.search(r"(?m)^scenarios:.*\n(?:\s*(?:#.*)?\n)*( *)-", text)
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(text + textwrap.indent(entry, indent[1] if indent else "  "), "utf-8")
        if len(read_scenarios(draft, plan)) != len(before) + 1:
            raise FlowError([])
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    except FlowError as error:
        causes = "".join(f" ({each.message})" for each in error.diagnostics[:1])
        raise InputError(
            f"cannot add the run to {path}{causes}; `scenarios:` must be its last key, or name a new file with --to"
        ) from None
    finally:
        draft.unlink(missing_ok=True)
