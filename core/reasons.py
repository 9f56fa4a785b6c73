"""Why a call was refused, a run failed or a person is asked: a code, its values, and their sentence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import Any, Literal

from handrail.core.data import to_json
from handrail.core.text import listing

Code = Literal[
    "bad_arguments", "no_such_tool", "no_permission", "rule_not_met", "rule_undecided", "key_taken",
    "key_used", "key_in_doubt", "tool_changed", "state_edited", "rejected", "expired", "tool_failed",
    "repeat", "edited",
    "always_asks", "irreversible", "rule_applies", "rule_may_apply", "similar_key", "similar_own_key",
    "overtaken", "objected", "other_call_waits", "done_in_thread", "maybe_done_in_thread", "done_by_item",
    "forked", "unseen_write", "outcome_unknown", "process_stopped", "still_running", "review", "question",
    "model_refused", "model_failed", "no_turn", "no_result", "mistakes", "call_loop", "route_loop",
    "max_steps", "max_rounds", "max_tokens", "max_cost", "deadline", "bad_input", "bad_items", "step_failed",
    "item_failed", "fallback_spent", "aborted", "aborted_earlier", "aborted_in_doubt", "undo",
    "nothing_to_undo", "interrupted", "cancelled", "went_past_write", "writes_left", "other",
]  # fmt: skip

_TAKEN = "{tool} runs only once for the same {key:list}, and this one is already taken"
_SIMILAR = "its {key:list} differs only in case, width or outer spaces from "
# A value holds no more than its sentence shows, so that it is safe wherever the sentence is.
SENTENCES: dict[Code, str] = {
    # What became of a call.
    "bad_arguments": "The arguments for {tool} are wrong ({problem})",
    "no_such_tool": "You have no tool named {name!r}; your tools are: {tools}.",
    "no_permission": "This user lacks the permission '{permission}', so {tool} cannot be used.",
    "rule_not_met": "{tool} was refused, because its rule `{rule}` is not met.",
    "rule_undecided": "{tool} was refused, because its rule `{rule}` needs a value that has not been "
    "looked up for these arguments, or that cannot be compared.",
    "key_taken": _TAKEN + ".",
    "key_used": _TAKEN + " by a call with {args:json}, which has already run.",
    "key_in_doubt": _TAKEN + " by a call with {args:json}, which has no known outcome yet.",
    "tool_changed": "{tool} has changed since this call was approved, so it was not run.",
    "state_edited": "{tool} was refused, because the graph's state has been edited.",
    "rejected": "A person rejected this call, so it was not run.",
    "expired": "Nobody approved this call in time, so it was not run.",
    "tool_failed": "{text}",
    "repeat": "This exact call has already been made, so it was not made again. This is its recorded result.",
    "edited": "A person changed the arguments to {args:json}; this is the result for those.",
    # Why a person is asked.
    "always_asks": "{tool} always needs approval",
    "irreversible": "{tool} cannot be undone",
    "rule_applies": "`{rule}` is true",
    "rule_may_apply": "`{rule}` depends on a missing value",
    "similar_key": _SIMILAR + "one that is taken, and {tool} runs only once for each",
    "similar_own_key": _SIMILAR + "that of {write}, and {tool} runs only once for each",
    "overtaken": "it is part of something that is being tried again, and ran last time, but {write} has "
    "run since; approve to run it again, or reject to go on without",
    "objected": "earlier in this run, {tool} with {args:json} was {decision:past}",
    "other_call_waits": "another call of {tool} is waiting for approval",
    "done_in_thread": "the same call succeeded in an earlier run of this thread",
    "maybe_done_in_thread": "the same call may have succeeded in an earlier run of this thread",
    "done_by_item": "another for_each item has made the same call",
    "forked": "this is a new write in a run that was forked from an earlier checkpoint",
    "unseen_write": "{write} has already been sent, and the model has not seen what came of it",
    "outcome_unknown": "{tool} may or may not have happened: {cause}",
    "process_stopped": "the process stopped while it was running",
    "still_running": "its last attempt is still running",
    "review": "{text}",
    "question": "{text}",
    # Why work failed.
    "model_refused": "{node}: the model '{model}' refused: {text}",
    "model_failed": "{node}: the model {problem}",
    "no_turn": "{node} asks its model for a turn that is not in the script",
    "no_result": "{node} gave no usable result after {count:d} repairs. It was last told: {cause}",
    "mistakes": "{node} had a call refused or broken in {count:d} turns in a row. It was last told: {cause}",
    "call_loop": "{node} made the same call ({tools:all}) more than max_repeats ({limit:d}) times in a row",
    "route_loop": "the route {route} would be taken more than max_repeats ({limit:d}) times",
    "max_steps": "{node} has made max_steps ({limit:d}) model calls without finishing",
    "max_rounds": "the route {route} would make more than max_rounds ({limit:d}) hand-overs",
    "max_tokens": "the run has used {used:.15g} tokens, which reaches its max_tokens ({limit:.10g})",
    "max_cost": "the run has cost {used:g}, which reaches its max_cost ({limit:.10g})",
    "deadline": "the run has worked for {used:.1f}s, which reaches its deadline ({limit:.10g}s)",
    "bad_input": "step {node} does not fit its flow's input: {problem}",
    "bad_items": "for_each of {node} needs a list of at most {limit:d} items, not {found}",
    "step_failed": "step {node} failed: {cause:bare}",
    "item_failed": "item {number:d} of {node}: {cause}",
    "fallback_spent": "{cause} (its fallback has been used max_repeats ({limit:d}) times)",
    "aborted": "{cause} (aborted by {by})",
    "aborted_earlier": "a person aborted the run",
    "aborted_in_doubt": "{by} aborted the run while the outcome of {tool} was unknown",
    "undo": "{cause:clause}.",
    "nothing_to_undo": "{cause:clause}. There was nothing to undo.",
    "interrupted": "the run was interrupted",
    "cancelled": "the run was cancelled",
    "went_past_write": "the run went on past a write",
    "writes_left": "{cause:clause}.",
    "other": "{text}",
}
_ADDITIONS = {
    "comment": " Their reason: {comment:json}.",
    "also_asked": "; an equal call in this run has a request of its own",
    "advice": "; {advice}",
    "undone": " Undone: {undone:all}.",
    "not_undone": " Not undone: {not_undone:all}.",
    "relied_on": " Left, since another branch relies on it: {relied_on:all}.",
    "in_doubt": " Outcome unknown: {in_doubt:all}.",
    "late": " Done after the run had ended: {late:all}.",
}
"""Each follows the sentence if the value of its name is set."""
_FOR_THE_MODEL: dict[Code, str] = {
    "bad_arguments": "; correct them and call it again.",
    "rejected": " Do not repeat it.",
    "expired": " Do not repeat it.",
}
PAST = {"reject": "rejected", "edit": "edited", "expired": "left to expire"}


@dataclass(frozen=True)
class Reason:
    code: Code
    values: dict[str, Any] = field(default_factory=dict)
    """Plain JSON data. `cause` is always another reason, as `as_data` gives it."""

    @classmethod
    def other(cls, text: object) -> "Reason":
        return cls("other", {"text": str(text)})

    @classmethod
    def stored(cls, record: Mapping[str, Any], text: str, prefix: str = "") -> "Reason":
        """Records of release 0.1.0 have only the text."""
        code = record.get(f"{prefix}code")
        return cls(code, record[f"{prefix}values"]) if code else cls.other(text)

    def leading_to(self, code: Code, **values: Any) -> "Reason":
        return Reason(code, values | {"cause": self.as_data()})

    def chain(self) -> Iterator["Reason"]:
        """Itself, its cause, and so on."""
        yield self
        if "cause" in self.values:
            yield from Reason(**self.values["cause"]).chain()

    def as_data(self) -> dict[str, Any]:
        return {"code": self.code, "values": self.values}

    def bare(self) -> str:
        """The sentence for a step, which has no model to take advice."""
        added = (text for name, text in _ADDITIONS.items() if self.values.get(name))
        values = self.values | ({"cause": Reason(**self.values["cause"])} if "cause" in self.values else {})
        return _Wording().vformat(SENTENCES[self.code] + "".join(added), (), values)

    def __str__(self) -> str:
        return self.bare() + _FOR_THE_MODEL.get(self.code, "")


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "json":
                return to_json(value)
            case "list":
                return listing(value)
            case "all":
                return ", ".join(value)
            case "past":
                return PAST[value]
            case "bare":
                return str(value.bare())
            case "clause":
                return str(value).rstrip(".")
        return format(value, format_spec)


def error_fields(reason: Reason | None) -> dict[str, Any]:
    """The fields of a `Run` that say why it failed."""
    if reason is None:
        return {"error": None, "error_code": None, "error_values": {}}
    return {"error": str(reason), "error_code": reason.code, "error_values": reason.values}
