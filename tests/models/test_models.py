import asyncio
import socket
import subprocess
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from support.project import call, result, say, together

import handrail
from handrail.evaluation.script import Part, Script
from handrail.evaluation.server import ScriptedServer
from handrail.models.endpoint import Endpoint
from handrail.models.interface import Prompt
from handrail.models.messages import to_openai
from handrail.models.model import Model
from handrail.models.settings import ModelPlan

JUDGE = """
    flow: f
    agent: {name: judge, system: judge, tools: echo, output: {verdict: [yes, no], amount: number, note: string?}}
"""
CUT_OFF = {"calls": [{"payment.refund": '{"order_id": "A", "amount": 12'}]}


def finish(flow, streaming):
    return list(flow.stream("go"))[-1].run if streaming else flow.invoke("go")


@pytest.mark.parametrize(
    "turn",
    [
        result(verdict="no", amount=5),
        result(verdict="no", amount="5", unasked=1),
        say('Here it is:\n```json\n{"verdict": "no", "amount": 5}\n```'),
        say('<think>maybe {"verdict": "yes"}</think>{"verdict": "no", "amount": 5}'),
    ],
)
def test_a_result_comes_through_the_answer_tool_or_as_json_in_text(project, turn):
    project.script("judge", turn)
    run = project.compile(JUDGE).invoke("go")
    assert (run.output, run.usage.model_calls) == ({"verdict": "no", "amount": 5}, 1)


def test_a_wrong_result_gets_two_repairs_and_no_more(project):
    flow = project.compile(JUDGE)
    project.script(
        "judge", result(verdict="maybe", amount=1), say("no"), result(verdict="no", amount=1), in_order=True
    )
    assert flow.invoke("go").status == "completed"
    assert "verdict: 'maybe' is not one of ['yes', 'no']" in project.told()[0]
    project.script("judge", result(verdict="maybe", amount=1))
    run = flow.invoke("go")
    assert (run.status, run.usage.model_calls) == ("failed_final", 3) and "after 2 repairs" in run.error


def test_an_answer_given_beside_other_calls_is_not_taken(project):
    project.script("judge", call("echo") | result(verdict="yes", amount=1), result(verdict="no", amount=2))
    assert project.compile(JUDGE).invoke("go").output["verdict"] == "no"


def test_a_pydantic_model_can_be_the_input_and_the_output(project):
    project.write(
        "shapes.py", "import datetime, pydantic\nclass Day(pydantic.BaseModel):\n    day: datetime.date"
    )
    project.script("judge", result(day="soon"), result(day="2031-02-03"))
    flow = project.compile(
        '{flow: f, input: "shapes.py:Day", agent: {name: judge, system: judge, output: "shapes.py:Day"}}'
    )
    assert flow.invoke({"day": "2031-01-01"}).output == {"day": "2031-02-03"}
    with pytest.raises(handrail.InputError, match="day: input should be a valid date"):
        flow.invoke({"day": "never"})


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "turn", [CUT_OFF, call("payment.refund", order_id="A", amount=12) | {"finish_reason": "length"}]
)
def test_cut_off_arguments_are_never_run(project, streaming, turn):
    project.script("clerk", turn, call("payment.refund", order_id="A", amount=129), say())
    assert finish(project.one_agent(), streaming).status == "completed"
    assert project.paid() == [129]


def test_nor_are_they_run_when_a_given_model_streams_and_completes_them(project):
    project.script("clerk", CUT_OFF, call("payment.refund", order_id="A", amount=129), say("all done"))
    model = ChatOpenAI(model="m", api_key="none", base_url=project.model.url, streaming=True)
    events = list(project.one_agent(models={"default": model}).stream("go"))
    assert project.paid() == [129]
    assert [event.data["text"] for event in events if event.kind == "token"] == ["all", " done"]


def test_any_chat_model_can_be_given_and_needs_no_environment(project):
    project.monkeypatch.delenv("OPENAI_BASE_URL")
    paying = AIMessage(
        "", tool_calls=[{"name": "payment_refund", "args": {"order_id": "A", "amount": 5}, "id": None}]
    )
    model = GenericFakeChatModel(messages=iter([paying, AIMessage("paid")]))
    flow = project.compile(
        "{flow: f, agent: {name: a, model: mine, tools: payment.refund}}", models={"mine": model}
    )
    assert (flow.invoke("go").output, project.paid()) == ("paid", [5])


@pytest.mark.parametrize("streaming", [False, True])
def test_reused_and_missing_call_ids_still_pair_up(project, streaming):
    def calls(*ids):
        function = [{"name": "echo", "arguments": f'{{"value": "{n}"}}'} for n in range(len(ids))]
        return {
            "message": {
                "tool_calls": [{"id": i, "function": f} for i, f in zip(ids, function, strict=True)],
                "reasoning_content": "hm",
            }
        }

    project.script("clerk", calls("x", "x", ""), calls("x"), say())
    assert finish(project.one_agent("echo"), streaming).status == "completed"
    sent = project.model.requests[-1]["messages"]
    assert len({message["tool_call_id"] for message in sent if message["role"] == "tool"}) == 4
    assert sent[2]["reasoning_content"] == "hm"


@pytest.mark.parametrize(("status", "requests"), [(429, 3), (503, 3), (401, 1), (404, 1)])
def test_retries_are_bounded_and_only_for_what_may_pass(project, status, requests):
    project.script("clerk", {"status": status})
    flow = project.one_agent()
    run = flow.invoke("go")
    assert (run.status, len(project.model.requests)) == ("failed_retryable", requests)
    assert f"HTTP {status}" in run.error
    project.script("clerk", say())
    assert flow.resume(run.run_id).output == "done"


def test_a_silent_model_times_out_and_its_fallback_answers(project):
    project.script(
        "clerk", lambda request: say(request["model"]) | {"delay": 30 * (request["model"] == "slow")}
    )
    flow = project.one_agent(more="model: {name: slow, timeout: 500ms, retries: 0, fallback: spare}")
    assert flow.invoke("go").output == "spare"
    run = project.one_agent(more="model: {name: slow, timeout: 200ms, retries: 0}").invoke("go")
    assert "did not answer within its timeout of 0.2s" in run.error


def test_an_endpoint_that_refuses_connections_is_named(project):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        flow = project.one_agent(
            more=f'model: {{name: m, base_url: "http://127.0.0.1:{ours.getsockname()[1]}", retries: 0}}'
        )
        assert flow.invoke("go").error == "clerk: the model 'm' could not be reached"


@pytest.mark.parametrize(
    ("key", "sent"), [(', api_key: "${OWN_KEY}"', "Bearer own-secret-key"), ("", "Bearer none")]
)
def test_a_declared_endpoint_gets_only_its_own_key_and_no_key_is_stored(project, key, sent):
    other = project.enter_context(
        ScriptedServer(Script([Part("clerk", [{"status": 401, "say": f"bad {sent}"}])]))
    )
    secrets = {
        "OPENAI_API_KEY": "openai-secret",
        "OPENAI_ORG_ID": "org-secret",
        "OPENAI_CUSTOM_HEADERS": "X-Key: gateway-secret",
    }
    for name, value in (secrets | {"OWN_KEY": "own-secret-key", "OTHER": other.url}).items():
        project.monkeypatch.setenv(name, value)
    flow = project.one_agent(
        more=f'model: {{name: m, base_url: "${{OTHER}}", params: {{temperature: 0}}{key}}}'
    )
    assert "secret" not in flow.invoke("go").error
    assert other.headers[0].pop("Authorization") == sent and "secret" not in str(other.headers)
    assert other.requests[0]["temperature"] == 0
    flow.close()
    assert "secret" not in project.stored()


def test_what_the_environment_lacks_is_named_before_a_run_starts(project):
    flow = project.one_agent(
        more='model: {name: m, base_url: "${M_URL}", api_key: "${M_KEY}", id: "${M_ID:-x}"}'
    )
    with pytest.raises(handrail.ConfigError, match=r"not set: M_KEY, M_URL$"):
        flow.invoke("go")
    project.monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(handrail.ConfigError, match="needs OPENAI_API_KEY"):
        project.one_agent().invoke("go")
    assert not project.db.exists()


def test_each_request_begins_with_the_one_before(project):
    project.script("clerk", together(call("echo", value=1), call("echo", value=2)), call("echo"), say())
    project.one_agent("echo").invoke("go")
    first, second, third = project.model.requests
    assert third["messages"][:5] == second["messages"] and second["messages"][:2] == first["messages"]
    assert first["tools"] == third["tools"]


def test_a_given_model_serves_sync_calls_and_one_event_loop_after_another(project):
    project.script("clerk", call("echo"), say())
    flow = project.one_agent(
        "echo", models={"default": ChatOpenAI(model="m", api_key="none", base_url=project.model.url)}
    )
    runs = [flow.invoke("go"), *(asyncio.run(flow.ainvoke("go")) for _ in range(3)), flow.invoke("go")]
    assert [run.output for run in runs] == ["done"] * 5


def test_a_misnamed_given_model_is_refused(project):
    with pytest.raises(handrail.InputError, match="did you mean 'qwen-max'"):
        project.compile(
            "{flow: f, agent: {name: a, model: qwen-max}}",
            models={"qwen_max": GenericFakeChatModel(messages=iter([]))},
        )


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.requests, self.heard = [], []

    def on_chat_model_start(self, serialized, messages, **details):
        sent = {key: details["invocation_params"][key] for key in ("model", "temperature", "tools")}
        self.requests.append(sent | {"messages": list(map(to_openai, messages[0]))})
        self.heard += [serialized, messages, details]

    def on_llm_end(self, response, **details):
        self.heard += [response, details]

    def on_llm_error(self, error, **details):
        self.heard += [error, error.__context__, details]


def test_a_callback_hears_the_requests_that_go_out_without_one_and_no_key(project):
    for name in ("OWN_KEY", "OPENAI_API_KEY", "OPENAI_ORG_ID"):
        project.monkeypatch.setenv(name, "a-secret-key")
    signed = {
        "id": "x",
        "function": {"name": "echo", "arguments": '{ "value":1 }'},
        "extra_content": {"s": 1},
    }
    thought = {"message": {"tool_calls": [signed], "reasoning_content": "hm"}}
    project.script("clerk", thought, CUT_OFF, {"status": 401, "say": "bad a-secret-key"})
    flow = project.one_agent(
        "echo, payment.refund", 'model: {name: m, api_key: "${OWN_KEY}", params: {temperature: 0}}'
    )
    listener = Listener()
    flow.invoke("go")
    flow.invoke("go", config={"callbacks": [listener]})
    alone, heard = project.model.requests[:3], project.model.requests[3:]
    assert repr(alone) == repr(heard) and listener.requests == alone
    assert alone[1]["messages"][2]["tool_calls"] == [signed | {"type": "function"}]
    assert "HTTP 401" in repr(listener.heard) and "secret" not in repr(listener.heard)


@pytest.mark.parametrize("is_given", [False, True])
async def test_a_reply_has_the_id_of_its_chunks_and_is_shown_once(project, is_given):
    project.script("clerk", say("let me look") | call("echo", value=1))
    chat = Endpoint(ModelPlan("m", "m", project.model.url))
    model = Model(ChatOpenAI(model="m", api_key="none", base_url=project.model.url) if is_given else chat)
    replies = []

    async def ask(state, config):
        replies.append(
            await model.reply(Prompt([{"role": "system", "content": "clerk"}], [], config, "a", ""))
        )

    graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    shown = [chunk async for chunk, _ in graph.astream({"messages": []}, stream_mode="messages")]
    events = [event async for event in graph.astream_events({"messages": []})]
    await model.close()
    assert {chunk.id for chunk in shown} == {replies[0].message_id}
    assert [chunk.text for chunk in shown if chunk.text] == ["let", " me", " look"]
    assert [made["args"] for made in sum(shown[1:], shown[0]).tool_calls] == [{"value": 1}]
    streamed = (event["data"]["chunk"].text for event in events if event["event"] == "on_chat_model_stream")
    assert "".join(streamed) == "let me look"


async def test_a_history_that_grows_or_is_trimmed_goes_out_as_it_is_now(project):
    project.script("clerk", say())
    model, converted = Model(Endpoint(ModelPlan("m", "m", project.model.url))), {}
    histories = [
        [{"role": "system", "content": "clerk"}, *({"role": "user", "content": text} for text in texts)]
        for texts in ("a", "abc", "ac", "d")
    ]
    for history in histories:
        await model.reply(Prompt(history, [], {}, "a", "", converted=converted))
    await model.close()
    assert [request["messages"] for request in project.model.requests] == histories


def test_an_endpoint_is_an_ordinary_chat_model_that_completes_no_arguments(project):
    project.script("clerk", CUT_OFF)
    chat = Endpoint(ModelPlan("m", "m", project.model.url))
    earlier = AIMessage("", tool_calls=[{"name": "echo", "args": {}, "id": "x"}])
    (answer,) = chat.stream([("system", "clerk"), earlier, ToolMessage("ok", tool_call_id="x")])
    asyncio.run(chat.aclose())
    assert not answer.tool_calls and answer.invalid_tool_calls[0]["args"].endswith('"amount": 12')
    assert chat.root_client is None and chat.root_async_client is None


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("handrail.models.settings, handrail.models.interface, handrail.compiler.passes", "langchain_core"),
        ("handrail.evaluation.stubs, handrail.evaluation.testing", "langchain_openai"),
    ],
)
def test_checks_and_scenarios_do_without_the_slow_imports(modules, unwanted):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert {unwanted!r} not in sys.modules"], check=True
    )
