"""The agent node: one model turn, which ends in tool calls, a result or a repair."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from handrail.core.data import digest
from handrail.core.reasons import Reason
from handrail.core.runs import Status
from handrail.core.signals import Failure
from handrail.core.tracing import span
from handrail.models.interface import CUT_OFF, Meter, ModelError, Overrun, Prompt, Reply, has_callbacks
from handrail.models.settings import ModelPlan
from handrail.models.wire import text_of
from handrail.nodes import limits
from handrail.nodes.answers import echo, object_in, read_arguments, without_thinking
from handrail.nodes.log import CallEntry, ModelEntry
from handrail.nodes.plan import Agent
from handrail.nodes.prompts import window_for
from handrail.nodes.tokens import TokenEvents
from handrail.nodes.toolbox import toolbox_for
from handrail.nodes.update import Update, tools_node
from handrail.nodes.visit import Visit
from handrail.nodes.window import tokens_in
from handrail.tools.tool import failed
from handrail.tools.validation import Mismatch

log = logging.getLogger("handrail")
MAX_REPAIRS = 2
MAX_MISTAKES = 3


async def call_model(agent: Agent, update: Update, visit: Visit) -> str | None:
    frame = update.frame
    update.announce(visit)
    _check_visit_limits(agent, update, visit)
    await limits.check_spending(frame)
    toolbox = await toolbox_for(agent, frame, visit)
    window = await window_for(agent, frame, visit, toolbox.answer_name)
    messages, tools = window.messages(), toolbox.offer(window.task, visit)
    frame.become(Status.PLANNING)
    tokens = TokenEvents(frame, visit) if frame.run.wants_tokens else None
    prompt = Prompt(
        messages, tools, update.config, agent.name, frame.path, tokens, converted=window.converted
    )
    await frame.run.lease.save_facts()
    reply = await _ask(agent, update, prompt)
    frame.run.message_ids[frame.path + visit.id] = reply.message_id
    if tokens:
        tokens.flush()

    calls, was_cut_off = reply.message.get("tool_calls", []), reply.finish_reason == CUT_OFF
    _give_unique_ids(calls, visit)
    proposals = [
        (call["function"]["name"], read_arguments(call["function"]["arguments"], was_cut_off))
        for call in calls
    ]
    entry = _entry(visit, reply)
    if any(name != toolbox.answer_name for name, _ in proposals):
        comparable = [(name, str(args) if isinstance(args, Mismatch) else args) for name, args in proposals]
        entry["signature"] = digest(comparable)[:12]
    update.add(entry)
    if "signature" in entry:
        frame.become(Status.TOOL_PENDING)
        return tools_node(agent.name)
    try:
        update.finish(visit, _result(agent, reply, [args for _, args in proposals]))
    except Mismatch as mismatch:
        how = f"Call {toolbox.answer_name} with your result." if agent.output else "Answer again, in text."
        complaint = f"That answer cannot be used ({mismatch}). {how}"
        for call in calls:
            answer = CallEntry(
                kind="call", visit=visit.id, id=call["id"], tool=None, result=failed(complaint)
            )
            update.add({**answer, "repair": call is calls[0]})
        if not calls:
            update.add({"kind": "repair", "visit": visit.id, "text": complaint})
        return agent.name
    return None


def _entry(visit: Visit, reply: Reply) -> ModelEntry:
    tokens = [reply.input_tokens or 0, reply.output_tokens or 0]
    entry = ModelEntry(kind="model", visit=visit.id, message=reply.message, tokens=tokens)
    if reply.fallback:
        entry["fallback"] = reply.fallback
    if reply.finish_reason == CUT_OFF:
        entry["cut_off"] = True
    if (sendable := echo(reply.message)) != reply.message:
        entry["echo"] = sendable
    return entry


def _check_visit_limits(agent: Agent, update: Update, visit: Visit) -> None:
    counts = visit.transcript.counts
    if counts.repairs > MAX_REPAIRS or counts.mistakes > MAX_MISTAKES:
        last = next(
            entry
            for entry in reversed(visit.transcript.entries)
            if entry["kind"] == "repair"
            or (entry["kind"] == "call" and (entry.get("mistake") or entry.get("repair")))
        )
        told = Reason.stored(last, last["text"] if last["kind"] == "repair" else last["result"]["error"])
        reason = told.leading_to("no_result", node=agent.name, count=MAX_REPAIRS)
        if counts.mistakes > MAX_MISTAKES:
            reason = told.leading_to("mistakes", node=agent.name, count=counts.mistakes)
        raise Failure("tool_error", reason, "transient" in last)
    if counts.steps >= (limit := update.frame.plan.limits.max_steps):
        raise Failure("limit", Reason("max_steps", {"node": agent.name, "limit": limit}))


async def _ask(agent: Agent, update: Update, prompt: Prompt) -> Reply:
    problems = []
    for model in agent.model.chain():
        if prompt.tokens:
            prompt.tokens.start_over()
        try:
            reply = await _ask_one(agent, update, model, prompt)
        except TimeoutError:
            await update.frame.run.lease.renew()  # which fails, if the call was cut short by a cancellation
            await limits.seconds_left(update.frame)
            problems.append(f"'{model.name}' did not answer before the deadline")
        except Overrun:
            await limits.check_spending(update.frame)  # which names the limit
            problems.append(f"'{model.name}' went on past the run's limits")
        except ModelError as error:
            problems.append(f"'{model.name}' {error}")
        else:
            if refusal := reply.message.get("refusal"):
                values = {"node": agent.name, "model": model.name, "text": refusal}
                raise Failure("agent_error", Reason("model_refused", values))
            if problems:
                log.warning("the model %s, so '%s' answered", "; the model ".join(problems), model.name)
                return replace(reply, fallback=model.name)
            return reply
    values = {"node": agent.name, "problem": "; the model ".join(problems)}
    raise Failure("agent_error", Reason("model_failed", values), retryable=True)


async def _ask_one(agent: Agent, update: Update, model: ModelPlan, prompt: Prompt) -> Reply:
    frame, reply = update.frame, None
    seconds_left, started = await limits.seconds_left(frame), time.monotonic()
    client, meter = (
        frame.run.services.model(model),
        Meter(await limits.check_spending(frame, (model.price or (0, 0))[1])),
    )
    prompt = replace(prompt, meter=meter)
    with span("chat", client.id) as attributes, _without_step_config(prompt):
        attributes |= {"gen_ai.provider.name": client.provider, "gen_ai.agent.name": agent.name}
        limit = asyncio.timeout(seconds_left)
        try:
            async with limit:
                frame.run.thinking.add(limit)
                reply = await client.reply(prompt)
        finally:
            frame.run.thinking.discard(limit)
            seconds, message = time.monotonic() - started, reply and reply.message
            frame.audit(
                "model", agent.name, client.id, "ok" if reply else "failed", seconds=seconds, payload=message
            )
            attributes["error.type"] = None if reply else "model_error"
            if not reply and meter.tokens:
                _count(update, model, tokens_in([prompt.messages, prompt.tools]), math.ceil(meter.tokens))
        # Estimated when the provider reports no usage, so that limits still bite.
        sent = reply.input_tokens or tokens_in([prompt.messages, prompt.tools])
        received = reply.output_tokens or tokens_in(reply.message)
        _count(update, model, sent, received + meter.wasted)
        attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"] = sent, received
        attributes["gen_ai.response.finish_reasons"] = [str(reply.finish_reason)]
    is_reported = reply.input_tokens and reply.output_tokens
    return reply if is_reported else replace(reply, input_tokens=sent, output_tokens=received)


@contextmanager
def _without_step_config(prompt: Prompt) -> Iterator[None]:
    """Timers and connections keep the context that they were made in, and with it the whole update."""
    earlier = var_child_runnable_config.set(prompt.config if has_callbacks(prompt.config) else None)
    try:
        yield
    finally:
        var_child_runnable_config.reset(earlier)


def _count(update: Update, model: ModelPlan, sent: int, received: int) -> None:
    usage = update.frame.run.record.usage
    usage.model_calls += 1
    usage.input_tokens += sent
    usage.output_tokens += received
    if model.price:
        usage.cost += (sent * model.price[0] + received * model.price[1]) / 1_000_000


def _give_unique_ids(calls: list[dict[str, Any]], visit: Visit) -> None:
    """Providers leave ids out and reuse them, yet refuse a request in which they do not pair up."""
    used = set()
    for position, call in enumerate(calls):
        if not call["id"] or call["id"] in used or call["id"] in visit.transcript.call_ids:
            call["id"] = digest(visit.id, len(visit.transcript.turns), position)[:9]
        used.add(call["id"])


def _result(agent: Agent, reply: Reply, answers: list[Any]) -> Any:
    if reply.finish_reason == CUT_OFF:
        raise Mismatch("it was cut off")
    text = without_thinking(text_of(reply.message["content"]))
    if agent.output is None:
        if not text.strip():
            raise Mismatch("it is empty")
        return text
    if any(answer != answers[0] for answer in answers[1:]):
        raise Mismatch("it gives several different results")
    value = answers[0] if answers else object_in(text)
    if isinstance(value, Mismatch):
        raise value
    return agent.output.check(value).plain
