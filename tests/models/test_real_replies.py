"""What providers and their models really send, streamed and not."""

import json
import time

import pytest
from support.project import call, result, say
from support.raw_model import Raw, RawModel, stream, whole

from handrail.models import endpoint

both_ways = pytest.mark.parametrize("streaming", [False, True])


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "BACKOFF_SECONDS", 0.01)


def finish(flow, streaming):
    return list(flow.stream("go"))[-1].run if streaming else flow.invoke("go")


def on(project, *replies, tools="payment.refund, echo", settings=""):
    model = RawModel(project, *replies)
    return model, project.one_agent(tools, f'model: {{name: m, base_url: "{model.url}"{settings}}}')


def piece(name=None, arguments="", **more):
    return {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}, **more}]}


@both_ways
@pytest.mark.parametrize(
    "arguments", ['{"order_id": "A", amount: 5}', "[]", '{"order_id": "A"}{"amount": 5}', "null"]
)
def test_malformed_arguments_go_back_for_repair_in_a_history_that_providers_accept(
    project, streaming, arguments
):
    project.script("clerk", {"calls": [{"payment.refund": arguments}]}, say())
    assert finish(project.one_agent(), streaming).status == "completed"
    assert "are wrong" in project.told()[0] and project.paid() == []


@both_ways
def test_arguments_that_are_empty_encoded_twice_or_in_text_are_decoded_and_then_validated(project, streaming):
    project.write(
        "more.py",
        """
        from typing import Literal
        from tools import record
        def pack(sizes: list[int], box: dict[str, int], level: Literal[1, 2], note: str):
            record("pack", sizes=sizes, box=box, level=level, note=note)
        def nothing():
            record("nothing")
    """,
    )
    good = {"sizes": '["1", 2]', "box": '{"w": 3}', "level": "2", "note": "[4]"}
    calls = [{"nothing": ""}, {"pack": json.dumps(json.dumps(good))}, {"pack": good | {"level": "3"}}]
    project.script("clerk", {"calls": calls}, say())
    entries = "tool: [{name: pack, python: 'more.py:pack', risk: write_reversible}, {name: nothing, python: 'more.py:nothing', risk: read_only}]"
    assert finish(project.one_agent("pack, nothing", entries), streaming).status == "completed"
    assert project.effects() == [
        ("nothing", {}),
        ("pack", {"sizes": [1, 2], "box": {"w": 3}, "level": 2, "note": "[4]"}),
    ]
    assert project.model.requests[0]["tools"][1]["function"]["parameters"]["properties"] == {}


@both_ways
def test_a_tool_called_by_its_dotted_name_runs_and_goes_back_under_a_legal_one(project, streaming):
    function = {"name": "payment.refund", "arguments": '{"order_id": "A", "amount": 5}'}
    project.script("clerk", {"message": {"role": "assistant", "tool_calls": [{"function": function}]}}, say())
    assert (finish(project.one_agent(), streaming).status, project.paid()) == ("completed", [5])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("echo", '{"value": 1}'), piece("echo", '{"value": 2}')],
        [piece("echo", '{"value": 1}', id="x"), piece("echo", '{"value": 2}', id="x")],
        [
            piece("echo", id="x"),
            piece(None, '{"value": 1}'),
            piece("echo", id="y"),
            piece(None, '{"value": 2}'),
        ],
        [
            piece("echo", '{"value"', id="x"),
            piece("echo", '{"value"', id="y"),
            piece(None, ": 1}", id="x"),
            piece(None, ": 2}", id="y"),
        ],
        [piece("echo", '{"value"'), piece("echo", ": 1}"), piece("echo", '{"value": 2}', index=1)],
    ],
)
def test_streamed_calls_are_told_apart_whatever_their_indexes_and_ids(project, pieces):
    _, flow = on(project, stream(*pieces), stream({"content": "done"}))
    assert (finish(flow, True).output, project.effects("echo")) == ("done", [{"value": 1}, {"value": 2}])


@pytest.mark.parametrize(
    "broken",
    [
        lambda *deltas: Raw(stream(*deltas, finish=None, done=False), then="drop"),
        lambda *deltas: Raw(stream(*deltas, finish=None, done=False), then="stall"),
        lambda *deltas: stream(*deltas, finish=None, done=False, usage={"prompt_tokens": 5}),
        lambda *deltas: (
            stream(*deltas, finish=None, done=False)
            + 'data: {"error": {"code": 502, "message": "upstream"}}\n\n'
        ),
        lambda *deltas: stream(*deltas, finish="error"),
    ],
)
def test_a_stream_that_breaks_is_tried_again_and_nothing_of_it_is_used(project, broken):
    paying = piece("payment_refund", '{"order_id": "A", "amount": 12}', id="x")
    _, flow = on(
        project, broken({"content": "wrong"}, paying), stream({"content": "right"}), settings=", timeout: 1s"
    )
    events = [
        (event.kind, event.data.get("text"))
        for event in flow.stream("go")
        if event.kind in ("token", "retry")
    ]
    assert (events, project.paid()) == ([("token", "wrong"), ("retry", None), ("token", "right")], [])


@both_ways
def test_retries_come_first_then_the_models_fallback_and_then_the_flows(project, streaming):
    model = RawModel(project, Raw({}, 429, (("Retry-After", "1"),)), Raw("<html>Bad gateway</html>", 502))
    more = f'model: {{name: m, base_url: "{model.url}", retries: 1, fallback: spare}}\nfallback: {{when: agent_error, action: notify.human}}'
    flow, began = project.one_agent(more=more), time.monotonic()
    (request,) = finish(flow, streaming).pending
    assert [sent["model"] for sent in model.requests] == ["m", "m", "spare", "spare"]
    assert time.monotonic() - began >= 1 and request.reason.count("HTTP 502") == 2


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (Raw({"error": {"message": "no"}}, 401), "refused the key"),
        (Raw([{"error": {"code": 400, "message": "API key not valid."}}], 400), "refused the key"),
        (Raw({"error": {"message": "Model Not Exist"}}, 400), "unknown to its endpoint"),
        (Raw({"error": {"code": "insufficient_quota"}}, 429), "no quota"),
        (
            Raw({"message": "This model's maximum context length is 4096 tokens."}, 400),
            "lower limits.max_context",
        ),
        (
            Raw({"error": {"message": "the request exceeds the available context size"}}, 500),
            "lower limits.max_context",
        ),
        (Raw({}, 429, (("Retry-After", "3600"),)), "asks to be left for 3600s"),
        (whole(refusal="I cannot help with that."), "refused: I cannot"),
        (whole(content=[{"type": "refusal", "refusal": "No."}]), "refused: No."),
    ],
)
def test_what_asking_again_cannot_mend_is_named_and_asked_once(project, reply, named):
    model, flow = on(project, reply)
    assert named in flow.invoke("go").error and len(model.requests) == 1


@pytest.mark.parametrize(
    "text", ["<think>\nhm</think>\n\nIt is 4.", " <think>a < b</think>It is 4.", "It is 4."]
)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_thinking_is_in_neither_the_tokens_nor_the_result(project, text, size):
    _, flow = on(project, stream(*({"content": text[at : at + size]} for at in range(0, len(text), size))))
    events = list(flow.stream("go"))
    assert (
        "".join(event.data["text"] for event in events if event.kind == "token").strip()
        == events[-1].run.output
        == "It is 4."
    )


@both_ways
@pytest.mark.parametrize(
    "first",
    [
        whole(content=""),
        whole(content=None),
        whole(content="<think>never ends"),
        whole("content_filter", content="It"),
    ],
)
def test_a_reply_with_no_answer_in_it_is_asked_for_again_and_parts_are_joined(project, streaming, first):
    parts = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "It is"},
        {"type": "text", "text": " 4."},
    ]
    model, flow = on(project, first, whole(content=parts))
    assert finish(flow, streaming).output == "It is 4."
    assert all(message["content"] for message in model.requests[1]["messages"])


@pytest.mark.parametrize(
    "text",
    [
        'Maybe {"pay": true} but no.</think>I cannot decide.',
        'Hmm. <think>maybe {"pay": true}</think> Do not pay.',
        '<think>a</think><think>{"pay": true}</think>I decline.',
        '{pay: no, considered: {"pay": true}}',
        '[{"pay": true}, {',
    ],
)
def test_json_in_a_thought_or_inside_broken_json_is_no_result(project, text):
    project.script("judge", say(text), say('So: {"pay": false}.'), in_order=True)
    flow = project.compile("{flow: f, agent: {name: judge, system: judge, output: {pay: boolean}}}")
    assert flow.invoke("go").output == {"pay": False}


@pytest.mark.parametrize(
    "sent",
    [
        stream(piece("echo", id="x"), piece(None, '{"value": 1}', index=1)),
        stream(piece("echo", id="x"), piece("echo", '{"value"', id="y"), piece("echo", ": 1}", id="z")),
        stream(piece("echo", id="x"), finish="length", done=False) + stream(),
        stream(piece("echo", id="x"), finish=None),
        stream(piece("echo", "{}", id="x"), finish=None, done=False)
        + 'event: error\ndata: {"message": "boom"}\n\ndata: [DONE]',
    ],
)
def test_a_call_whose_arguments_may_have_gone_astray_does_not_run_with_its_defaults(project, sent):
    _, flow = on(project, sent, stream({"content": "done"}))
    assert (finish(flow, True).output, project.effects()) == ("done", [])


@both_ways
def test_limits_bite_when_no_usage_is_reported(project, streaming):
    project.script("clerk", *(call("echo", value=n) | {"usage": None} for n in range(20)))
    run = finish(project.one_agent("echo", "limits: {max_tokens: 1000}"), streaming)
    assert "max_tokens" in run.error and run.usage.model_calls < 10


def test_reasoning_and_signatures_go_back_to_the_provider_that_sent_them_and_to_no_other(project):
    signature, block = {"google": {"thought_signature": "SIGNED"}}, {"type": "reasoning.text", "index": 0}
    thinking = [
        {"reasoning_content": "PRIV", "reasoning_details": [block | {"text": "PRIV"}]},
        {
            "reasoning_content": "ATE",
            "reasoning_details": [block | {"text": "ATE"}, block | {"signature": "SIGNED"}],
        },
    ]
    first = RawModel(
        project, stream(*thinking, piece("echo", "{}", id="x", extra_content=signature)), Raw({}, 503)
    )
    project.script("clerk", say())
    more = f'model: [{{name: m, base_url: "{first.url}", retries: 0, fallback: other}}, {{name: other}}]'
    assert finish(project.one_agent("echo", more), True).output == "done"
    sent = first.requests[1]["messages"][2]
    assert sent.keys() == {"role", "content", "tool_calls", "reasoning_content", "reasoning_details"}
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("PRIVATE", signature)
    assert sent["reasoning_details"] == [block | {"text": "PRIVATE", "signature": "SIGNED"}]
    plain = project.model.requests[0]["messages"][2]
    assert plain.keys() == {"role", "content", "tool_calls"} and "SIGNED" not in str(plain)


def test_no_request_holds_an_unanswered_call_after_a_cancellation_a_rejection_or_an_early_answer(project):
    """The scripted endpoint refuses such a request, as providers do."""
    flow, large = project.one_agent("payment.refund, echo"), call("payment.refund", order_id="B", amount=899)
    project.script(
        "clerk", {"calls": [{"echo": {}}, *large["calls"], {"echo": {"value": 1}}]}, result(a=1) | say()
    )
    flow.cancel(flow.invoke("go", thread="t").run_id)
    assert flow.decide(flow.invoke("go", thread="t").pending[0].id, "reject").status == "completed"
    assert flow.invoke("go", thread="t").pending and len(project.told()) == 3
