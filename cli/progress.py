"""Which agent and tool is at work, live on standard error."""

from collections import Counter
from typing import Self

from rich.text import Text

from handrail.cli.display import brief, console
from handrail.core.events import Event


class Progress:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._spinner = self._console.status("")
        self._at_work: Counter[str] = Counter()
        self.run_id: str | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._spinner.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._spinner.stop()

    def __call__(self, event: Event) -> None:
        node, data = str(event.node), event.data
        match event.kind:
            case "run_started":
                self.run_id = event.run_id
                self._line((f"{event.run_id} {'goes on' if data['resumed'] else 'started'}", "dim"))
            case "node_started":
                self._at_work[node] += 1
                self._line((node, "bold"), f" [{brief(data['item'], 60)}]" if "item" in data else "")
            case "tool_started":
                self._at_work[brief(data["tool"])] += 1
                self._line(
                    f"  {node} calls ", (brief(data["tool"]), "cyan"), (f" {brief(data['args'])}", "dim")
                )
            case "tool_finished":
                self._at_work -= Counter([brief(data["tool"])])
                mark = ("ok", "green") if data["success"] else ("failed", "red")
                said = brief(data["data"]) if data["success"] else brief(data["error"], 300)
                self._line("  ", (brief(data["tool"]), "cyan"), " ", mark, (f" {said}", "dim"))
                if data["note"]:
                    self._line((f"    {brief(data['note'], 300)}", "yellow"))
            case "node_finished":
                self._at_work -= Counter([node])
                self._line(f"  {node} is done", (f" {brief(data['result'])}", "dim"))
            case "fallback":
                self._at_work -= Counter([node])
                self._line(
                    (f"  {node} falls back to {data['action']}", "yellow"), f": {brief(data['error'], 300)}"
                )
        self._spinner.update(Text(", ".join(self._at_work)))

    def _line(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts), soft_wrap=True)
