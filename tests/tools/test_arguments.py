"""What runs is what was judged."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, Any, Optional
from uuid import uuid4

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator, validate_call
from support.project import call, say, together
from typing_extensions import TypedDict

import handrail
from handrail import ToolContext, tool

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
Reference = Annotated[str, Field(default_factory=lambda: uuid4().hex)]
either_decorator = pytest.mark.parametrize(
    "declare", [tool, langchain_tool(description="Pay.")], ids=["handrail", "langchain"]
)


def clerk_with(project, pay, rules="approval: false"):
    return project.one_agent("pay", f"tool: {{name: pay, risk: write_irreversible, {rules}}}", tools=[pay])


def offered_arguments(project):
    return set(project.model.requests[0]["tools"][0]["function"]["parameters"].get("properties", ()))


class ScaledField(BaseModel):
    amount: Cents


class ScaledBefore(BaseModel):
    amount: int

    @model_validator(mode="before")
    @classmethod
    def scale(cls, given):
        given["amount"] *= 100
        return given


class ScaledAfter(BaseModel):
    amount: int

    @model_validator(mode="after")
    def scale(self):
        self.amount *= 100
        return self


def scaling_tools(paid):
    def pay(amount: Cents):
        """Pay."""
        paid.append(amount)

    async def pay_later(amount: Cents):
        """Pay."""
        paid.append(amount)

    class Pay(BaseTool):
        name: str = "pay"
        description: str = "Pay."

        def _run(self, amount: Cents):
            paid.append(amount)

    class Bank:
        @validate_call
        def pay(self, amount: Cents):
            paid.append(amount)

    return {
        "function": tool(pay),
        "async function": tool("pay")(pay_later),
        "validate_call": validate_call(pay),
        "validate_call on a method": Bank().pay,
        "langchain": langchain_tool(pay),
        "async langchain": langchain_tool("pay")(pay_later),
        "langchain over validate_call": langchain_tool(validate_call(pay)),
        "field validator": langchain_tool(args_schema=ScaledField)(pay),
        "model validator before": langchain_tool(args_schema=ScaledBefore)(pay),
        "model validator after": StructuredTool.from_function(pay, args_schema=ScaledAfter),
        "subclass": Pay(),
        "subclass with a schema": Pay(args_schema=ScaledAfter),
    }


@pytest.mark.parametrize("kind", scaling_tools([]))
def test_the_rules_the_person_and_the_tool_all_get_an_amount_that_was_scaled_once(project, kind):
    paid = []
    project.script("clerk", call("pay", amount=1), call("pay", amount=20), call("pay", amount=6), say())
    rules = "allow: args.amount < 1000, approval: args.amount > 500"
    flow = clerk_with(project, scaling_tools(paid)[kind], rules)
    (request,) = flow.invoke("go").pending
    assert (request.args, paid) == ({"amount": 600}, [100])
    assert flow.decide(request.id, "approve").status == "completed"
    assert paid == [100, 600] and "is not met" in project.told()[1]


@pytest.mark.parametrize("kind", ["function", "model validator before"])
def test_an_edit_that_a_validator_would_change_is_refused(project, kind):
    paid = []
    project.script("clerk", call("pay", amount=6), say())
    flow = clerk_with(project, scaling_tools(paid)[kind], "approval: true")
    (request,) = flow.invoke("go").pending
    with pytest.raises(handrail.InputError, match="from 4 into 400"):
        flow.decide(request.id, "edit", {"amount": 4})
    assert flow.decide(request.id, "approve").status == "completed" and paid == [600]


@either_decorator
def test_a_retry_sends_the_amount_of_the_first_attempt(project, declare):
    sent = []

    def pay(amount: Cents):
        sent.append(amount)
        if len(sent) == 1:
            raise ConnectionResetError

    project.script("clerk", call("pay", amount=6), say())
    flow = clerk_with(project, declare(pay))
    assert flow.decide(flow.invoke("go").pending[0].id, "retry").status == "completed"
    assert sent == [600, 600]


class Transfer(BaseModel):
    amount: Cents
    reference: Reference


@pytest.mark.parametrize("kind", ["function", "langchain", "nested"])
def test_a_random_default_beside_a_scaled_amount_runs_as_it_was_approved(project, kind):
    paid = []

    def flat(amount: Cents, reference: Reference):
        """Pay."""
        paid.append({"amount": amount, "reference": reference})

    def nested(transfer: Transfer):
        paid.append({"transfer": transfer.model_dump()})

    pay, args = {
        "function": (tool("pay")(flat), {"amount": 6}),
        "langchain": (langchain_tool("pay", args_schema=Transfer)(flat), {"amount": 6}),
        "nested": (tool("pay")(nested), {"transfer": {"amount": 6}}),
    }[kind]
    project.script("clerk", call("pay", **args), say())
    flow = clerk_with(project, pay, "approval: true")
    (request,) = flow.invoke("go").pending
    flow.decide(request.id, "approve")
    assert request.args.get("transfer", request.args)["amount"] == 600
    assert paid == [request.args], project.told()


def test_what_a_validator_refuses_never_reaches_a_person(project):
    class Bounded(BaseModel):
        amount: int

        @model_validator(mode="after")
        def check(self):
            raise ValueError("the till is closed")

    paid = []
    pay = langchain_tool("pay", args_schema=Bounded, description="Pay.")(lambda amount: paid.append(amount))
    project.script("clerk", call("pay", amount=6), say())
    assert clerk_with(project, pay, "approval: true").invoke("go").status == "completed"
    assert "the till is closed" in project.told()[0] and paid == []


def with_schema(decorator, function, schema):
    if decorator == "handrail":
        return tool("pay", parameters=schema)(function)
    return StructuredTool(name="pay", description="Pay.", func=function, args_schema=schema)


@pytest.mark.parametrize("decorator", ["handrail", "langchain"])
def test_the_tool_gets_the_default_of_its_json_schema_and_not_its_own(project, decorator):
    paid = []

    def pay(amount=9000):
        paid.append(amount)

    schema = {"type": "object", "properties": {"amount": {"type": "number", "default": 5}}}
    project.script("clerk", call("pay"), say())
    clerk_with(project, with_schema(decorator, pay, schema), "approval: args.amount > 10").invoke("go")
    assert paid == [5]


class Account(BaseModel):
    iban: str


@dataclass
class AccountRecord:
    iban: str


class AccountEntry(TypedDict):
    iban: str


class Order(BaseModel):
    accounts: list[Account]


class OpenOrder(BaseModel):
    model_config = ConfigDict(extra="allow")
    account: Account


NESTINGS = {
    "model": (Account, lambda account: account),
    "dataclass": (AccountRecord, lambda account: account),
    "typed dict": (AccountEntry, lambda account: account),
    "optional": (Account | None, lambda account: account),
    "list": (list[AccountRecord], lambda account: [{"iban": "first"}, account]),
    "mapping": (dict[str, AccountEntry], lambda account: {"main": account}),
    "list in a model": (Order, lambda account: {"accounts": [account]}),
    "closed in an open model": (OpenOrder, lambda account: {"account": account, "memo": "rent"}),
}


def assert_only_known_names_pass(project, pay, paid, nest):
    good, bad = nest({"iban": "DE1"}), nest({"iban": "DE1", "bic": "X"})
    calls = call("pay", to=bad), call("pay", to=good, hurry=True), call("pay", to=good)
    project.script("clerk", together(*calls), say())
    clerk_with(project, pay).invoke("go")
    assert "bic: unknown name" in project.told()[0] and "hurry: unknown name" in project.told()[1]
    assert len(paid) == 1


@either_decorator
@pytest.mark.parametrize("nesting", NESTINGS)
def test_an_unknown_name_is_refused_at_any_depth(project, declare, nesting):
    (kind, nest), paid = NESTINGS[nesting], []

    def pay(to: kind):
        paid.append(to)

    assert_only_known_names_pass(project, declare(pay), paid, nest)


ACCOUNT = {"$ref": "#/$defs/account"}


@pytest.mark.parametrize("decorator", ["handrail", "langchain"])
@pytest.mark.parametrize(
    ("field", "nest"),
    [
        (ACCOUNT, lambda account: account),
        ({"type": "array", "items": ACCOUNT}, lambda account: [account]),
        ({"anyOf": [{"type": "string"}, ACCOUNT]}, lambda account: account),
        ({"type": "object", "additionalProperties": ACCOUNT}, lambda account: {"main": account}),
    ],
    ids=["reference", "list", "union", "mapping"],
)
def test_an_unknown_name_is_refused_at_any_depth_of_a_json_schema(project, decorator, field, nest):
    paid, account = [], {"type": "object", "properties": {"iban": {"type": "string"}}}
    schema = {"type": "object", "properties": {"to": field}, "$defs": {"account": account}}
    pay = with_schema(decorator, lambda **args: paid.append(args), schema)
    assert_only_known_names_pass(project, pay, paid, nest)


@either_decorator
def test_an_open_model_and_a_plain_mapping_take_any_name_and_the_person_sees_it(project, declare):
    paid = []

    def pay(order: OpenOrder, labels: dict[str, Any]):
        paid.append({"order": order.model_dump(), "labels": labels})

    args = {"order": {"account": {"iban": "DE1"}, "memo": "rent"}, "labels": {"any": {"thing": 1}}}
    project.script("clerk", call("pay", **args), say())
    flow = clerk_with(project, declare(pay), "approval: true")
    (request,) = flow.invoke("go").pending
    flow.decide(request.id, "approve")
    assert paid == [request.args] == [args]


def user_in(given):
    return (given if isinstance(given, ToolContext) else given["configurable"]["handrail"]).user


def assert_injected(project, pay, users, rules="approval: false"):
    forged = call("pay", amount=1, who={"user": "eve", "configurable": {}})
    project.script("clerk", together(forged, call("pay", amount=2)), say())
    clerk_with(project, pay, rules).invoke("go", user="ana")
    assert offered_arguments(project) == {"amount"}
    assert "who: unknown name" in project.told()[0] and users == ["ana"]


@either_decorator
@pytest.mark.parametrize(
    "kind",
    [
        ToolContext,
        ToolContext | None,
        Annotated[ToolContext, "the caller"],
        Annotated[ToolContext, InjectedToolArg],
        RunnableConfig,
        Optional[RunnableConfig],  # noqa: UP045
        Annotated[RunnableConfig, "the run"],
    ],
)
def test_the_context_and_the_config_are_injected_and_never_the_models_to_fill(project, declare, kind):
    users = []

    def pay(amount: int, who: kind):
        users.append(user_in(who))

    assert_injected(project, declare(pay), users)


@either_decorator
@pytest.mark.parametrize("kind", [ToolContext, RunnableConfig])
@pytest.mark.parametrize(
    "parameters",
    ["", ", parameters: {type: object, properties: {amount: {}, who: {}}}"],
    ids=["kwargs", "parameters"],
)
def test_neither_kwargs_nor_parameters_open_an_injected_name(project, declare, kind, parameters):
    users = []

    def pay(amount: int, who: kind, **kwargs):
        users.append(user_in(who))

    assert_injected(project, declare(pay), users, f"approval: false{parameters}")


class OnBehalf(BaseModel):
    caller: ToolContext


@dataclass
class Signed:
    user: Annotated[str, InjectedToolArg]


@either_decorator
@pytest.mark.parametrize(
    "kind",
    [
        Annotated[str, InjectedToolArg],
        Annotated[str, InjectedToolArg()] | None,
        Annotated[str, InjectedToolCallId],
        Annotated[dict, InjectedState],
        Annotated[str, InjectedState("user")],
        Annotated[Any, InjectedStore()],
        ToolRuntime,
        OnBehalf,
        Signed,
        list[ToolContext],
    ],
)
def test_a_parameter_that_cannot_be_injected_is_refused_at_check(project, declare, kind):
    def pay(amount: int, who: kind): ...

    with pytest.raises(handrail.FlowError, match="cannot inject 'who'"):
        clerk_with(project, declare(pay))


def test_an_argument_that_a_partial_fixes_is_not_the_models_to_fill(project):
    users = []

    def pay(amount: int, who: Annotated[str, InjectedToolArg], **kwargs):
        users.append(who)

    assert_injected(project, tool("pay")(partial(pay, who="ana")), users)


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_validate_call_that_cannot_be_left_out_is_refused_at_check(project):
    @logged
    @validate_call
    def pay(amount: Cents): ...

    with pytest.raises(handrail.FlowError, match="a second time"):
        clerk_with(project, pay)


def lazy_bodies(paid):
    def generator(amount: int):
        paid.append(amount)
        yield "receipt"

    async def async_generator(amount: int):
        paid.append(amount)
        yield "receipt"

    async def coroutine(amount: int):
        paid.append(amount)
        return ["receipt"]

    return {body.__name__: body for body in (generator, async_generator, coroutine)}


@either_decorator
@pytest.mark.parametrize("kind", ["generator", "async_generator"])
@pytest.mark.parametrize("wrap", [lambda function: function, logged], ids=["bare", "wrapped"])
def test_a_generator_is_refused_at_check(project, declare, kind, wrap):
    pay = wrap(lazy_bodies([])[kind])
    pay.__name__ = "pay"
    with pytest.raises(handrail.FlowError, match="cannot yield"):
        clerk_with(project, declare(pay))


@either_decorator
@pytest.mark.parametrize("kind", lazy_bodies([]))
def test_a_body_that_a_wrapper_returns_unstarted_is_run(project, declare, kind):
    paid = []

    def pay(amount: int):
        return lazy_bodies(paid)[kind](amount)

    project.script("clerk", call("pay", amount=6), say())
    assert clerk_with(project, declare(pay)).invoke("go").status == "completed"
    assert paid == [6] and '["receipt"]' in project.told()[0]


@pytest.mark.parametrize("decorator", ["handrail", "langchain"])
@pytest.mark.parametrize("wrong", [{"order": "A", "amount": 5, "memo": "rent"}, {"order": "A"}])
def test_a_call_that_fits_the_schema_but_not_the_function_fails_cleanly(project, decorator, wrong):
    paid = []

    def pay(order, amount):
        paid.append(amount)

    schema = {"type": "object", "properties": {"order": {}, "amount": {}, "memo": {}}}
    project.script("clerk", call("pay", **wrong), call("pay", order="A", amount=6), say())
    flow = clerk_with(project, with_schema(decorator, pay, schema), "approval: false, once_per: order")
    assert flow.invoke("go").status == "completed"
    assert "It was not run" in project.told()[0] and paid == [6]


@either_decorator
def test_a_type_error_from_inside_the_body_leaves_the_outcome_unknown(project, declare):
    def pay(amount: int):
        raise TypeError("pay() missing 1 required positional argument: 'order'")

    project.script("clerk", call("pay", amount=6), say())
    assert clerk_with(project, declare(pay)).invoke("go").pending[0].kind == "outcome_unknown"


@pytest.mark.databases("sqlite")
async def test_a_run_interrupted_while_its_intent_is_committed_has_no_unknown_outcome(project):
    project.script("clerk", call("payment.refund", order_id="A", amount=5), say())
    flow = project.one_agent(more="tool: {name: payment.refund, once_per: order_id}")
    committing = asyncio.Event()
    with closing(sqlite3.connect(project.db, isolation_level=None)) as other:

        def hold_the_database(event):
            if event.kind == "tool_started":
                other.execute("BEGIN IMMEDIATE")
                committing.set()

        running = asyncio.create_task(flow.ainvoke("go", run_id="r", on_event=hold_the_database))
        await committing.wait()
        running.cancel()
        await asyncio.wait([running], timeout=0.3)
    await asyncio.wait([running])
    assert project.paid() == []
    run = await flow.aresume("r")
    assert (run.status, run.usage.tool_calls, project.paid()) == ("completed", 1, [5])
