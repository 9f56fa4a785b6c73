"""Public recordings, from the folder that HANDRAIL_OUTSIDE_DATA names.

Conversations are from Sierra's tau-bench (MIT), schemas from the Berkeley Function Calling Leaderboard
(Apache-2.0), and replies from pydantic-ai's test recordings (MIT).
"""

import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from support.project import say
from support.raw_model import Raw, RawModel

import handrail
from handrail.models.endpoint import Endpoint
from handrail.models.interface import ModelError, Prompt
from handrail.models.model import Model
from handrail.models.settings import ModelPlan

FOLDER = os.environ.get("HANDRAIL_OUTSIDE_DATA")
pytestmark = pytest.mark.skipif(not FOLDER, reason="HANDRAIL_OUTSIDE_DATA is not set")
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def rows(name):
    return [json.loads(line) for line in Path(FOLDER, name).read_text("utf-8").splitlines()]


def declared(name, work, **keys):
    async def function(**arguments):
        return work(name, arguments)

    return handrail.tool(name, **keys)(function)


def test_recorded_conversations_make_exactly_their_calls_and_replies(project):
    conversations = [row["messages"] for row in rows("airline-conversations.jsonl")]
    assert len(conversations) == 40
    for number, (system, *messages) in enumerate(conversations):
        play_conversation(project, f"t{number}", system["content"], messages)


def play_conversation(project, thread, system, messages):
    turns = [message for message in messages if message["role"] == "assistant"]
    recorded = [
        (c["function"]["name"], json.loads(c["function"]["arguments"]))
        for turn in turns
        for c in turn.get("tool_calls") or ()
    ]
    results, made = [message["content"] for message in messages if message["role"] == "tool"], []

    def work(name, arguments):
        made.append((name, arguments))
        return results[len(made) - 1]

    names = sorted({name for name, _ in recorded})
    risks = {
        name: "write_irreversible" if re.match("book|cancel|update|transfer", name) else "read_only"
        for name in names
    }
    tools = [
        declared(
            name, work, risk=risk, **({} if risk == "read_only" else {"approval": False, "repeatable": True})
        )
        for name, risk in risks.items()
    ]
    limits = {"max_steps": 100, "max_repeats": 100, "max_tokens": 10**8, "max_context": 10**6}
    project.write(
        "flow.yaml",
        json.dumps(
            {
                "flow": "airline",
                "agent": {"name": "agent", "system": system, "tools": names},
                "limits": limits,
            }
        ),
    )
    project.model.script.parts.clear()
    project.script(
        "", *({"message": turn} for turn in turns), say("(the recording has ended)"), in_order=True
    )
    with handrail.compile("flow.yaml", tools=tools) as flow:
        outputs = [
            flow.invoke(message["content"], thread=thread).output
            for message in messages
            if message["role"] == "user"
        ]
    assert made == recorded
    assert outputs == [
        *(turn["content"] for turn in turns if not turn.get("tool_calls")),
        "(the recording has ended)",
    ]
    last = project.model.requests.pop()["messages"][1:]
    ours, theirs = (
        [m["content"] if m["role"] != "tool" else None for m in each] for each in (last, messages)
    )
    assert ours == theirs
    assert [
        json.loads(message["content"])["data"] for message in last if message["role"] == "tool"
    ] == results
    project.model.requests.clear()


def as_json_schema(schema):
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema["type"] = TYPES.get(kind, kind)
    if "properties" in schema:
        schema["properties"] = {name: as_json_schema(each) for name, each in schema["properties"].items()}
    return schema | ({"items": as_json_schema(schema["items"])} if "items" in schema else {})


def first_accepted(choices):
    """Each argument, and each key of a map inside one, is a list of accepted values. "" is leaving it out."""

    def value(given):
        return (
            first_accepted(given)
            if isinstance(given, dict)
            else list(map(value, given))
            if isinstance(given, list)
            else given
        )

    return {
        name: value(given[0])
        for name, options in choices.items()
        if (given := [each for each in options if each != ""])
    }


def accepted(choices):
    """One call for each accepted value of each argument."""
    calls = [
        first_accepted(choices | {name: [value]}) for name, values in choices.items() for value in values
    ]
    return list({json.dumps(call): call for call in calls}.values()) or [{}]


def test_benchmark_schemas_register_go_out_under_legal_names_and_get_their_arguments(project):
    cases, broken, made = rows("function-schemas.jsonl"), [], []
    assert len(cases) == 200
    for case in cases:
        schemas = {each["name"]: as_json_schema(each["parameters"]) for each in case["function"]}
        tools = [
            declared(
                each["name"],
                lambda *call: made.append(call),
                risk="read_only",
                description=each["description"],
                parameters=schemas[each["name"]],
            )
            for each in case["function"]
        ]
        wanted = [
            (name, args)
            for call in case["ground_truth"]
            for name, choices in call.items()
            for args in accepted(choices)
        ]

        def turn(request, wanted=wanted, names=tuple(schemas)):
            wire = dict(zip(names, (tool["function"]["name"] for tool in request["tools"]), strict=True))
            return {"calls": [{wire[name]: arguments} for name, arguments in wanted]}

        project.script("", turn, say())
        made.clear()
        project.write("flow.yaml", json.dumps({"flow": "f", "agent": {"name": "a", "tools": list(schemas)}}))
        with handrail.compile("flow.yaml", tools=tools) as flow:
            assert flow.invoke("go").status == "completed", case["id"]
        assert [tool["function"]["parameters"] for tool in project.model.requests[-1]["tools"]] == list(
            schemas.values()
        )
        fitting = [
            (name, args)
            for name, args in wanted
            if jsonschema.Draft202012Validator(schemas[name] | {"additionalProperties": False}).is_valid(args)
        ]
        given = [
            (name, without_defaults(got, args)) for (name, got), (_, args) in zip(made, fitting, strict=True)
        ]
        assert json.dumps(given) == json.dumps(fitting), case["id"]
        if fitting != wanted:
            broken.append(case["id"])
            assert any("are wrong" in text for text in project.told())
    assert broken == ["multiple_76"]  # it accepts "bronze", and its enum has only "Bronze"


def without_defaults(got, given):
    if isinstance(given, dict):
        return {name: without_defaults(got[name], value) for name, value in given.items()}
    return list(map(without_defaults, got, given)) if isinstance(given, list) else got


def as_the_sdk_reads(body):
    if isinstance(body, dict):
        return body["choices"][0]["message"]
    state = ChatCompletionStreamState()
    for line in (line for line in body.splitlines() if line.startswith("data: {")):
        chunk = json.loads(line[6:]) | {"object": "chat.completion.chunk"}
        for choice in chunk["choices"]:
            choice["delta"].pop("reasoning_details", None)  # whose pieces it cannot join
        state.handle_chunk(ChatCompletionChunk.construct(**chunk))
    return state.current_completion_snapshot.choices[0].message.model_dump(warnings=False)


async def test_recorded_replies_are_read_rightly_or_give_a_named_error(project):
    model, errors = RawModel(project), []
    endpoint = Model(Endpoint(ModelPlan("m", "m", model.url, retries=0)))
    for row in rows("provider-replies.jsonl"):
        model.play(Raw(row["body"], row["status"]))
        try:
            reply = await endpoint.reply(Prompt([], [], {}, "agent", ""))
        except ModelError as error:
            assert row["status"] != 200 or "choices" not in row["body"] or "event: error" in row["body"]
            errors.append(str(error))
            continue
        expected = as_the_sdk_reads(row["body"])
        text = expected.get("content") or ""
        assert (reply.message["content"] or "") == (
            text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
        )
        ours, theirs = (
            [(c["function"]["name"], c["function"].get("arguments") or "") for c in m.get("tool_calls") or ()]
            for m in (reply.message, expected)
        )
        assert ours == theirs
        assert all(
            reply.message[key] == expected[key]
            for key in ("reasoning_content", "reasoning", "extra_content")
            if expected.get(key)
        )
    await endpoint.close()
    assert len(errors) == 11 and all(
        re.match("is unknown to|answered (HTTP|with an error)|sent something that is not a chat", text)
        for text in errors
    )
