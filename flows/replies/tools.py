"""工单和政策来自 data.json；发出的回信写入 outbox/。"""

import json
from pathlib import Path

from handrail import ToolError, tool

HERE = Path(__file__).parent


def _data(section: str) -> dict:
    return json.loads((HERE / "data.json").read_bytes())[section]


@tool("ticket.read", risk="read_only")
def read(ticket_id: str) -> dict:
    """读取一张工单。"""
    if ticket_id not in (tickets := _data("tickets")):
        raise ToolError(f"没有工单 {ticket_id}。")
    return tickets[ticket_id]


@tool("policy.search", risk="read_only", cache="10m")
def search(keyword: str) -> dict:
    """按一个关键词查找售后政策。"""
    policies = _data("policies")
    if found := {title: text for title, text in policies.items() if keyword in title + text}:
        return found
    raise ToolError(f"没有相关政策。现有政策：{'、'.join(policies)}。")


# 是否需要人工把关由流程里的 review 决定，所以这里不再另行审批。每张工单只回复一次。
@tool("reply.send", risk="write_irreversible", approval=False, once_per=["ticket_id"])
def send(ticket_id: str, text: str) -> dict:
    """把回信发给客户。"""
    customer = read(ticket_id)["客户"]
    (HERE / "outbox").mkdir(exist_ok=True)
    (HERE / "outbox" / f"{ticket_id}.txt").write_text(text, encoding="utf-8")
    return {"收件人": customer}
