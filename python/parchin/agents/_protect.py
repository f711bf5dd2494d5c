"""Putting all that an agent can call behind the guard, or saying what cannot be."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from agents import Agent, FunctionTool, RunContextWrapper
from agents.mcp import MCPServerStdio
from agents.tool_context import ToolContext

from .. import _checks
from .._adapter import calls
from .._adapter.calls import PAGER, Sessions
from .._command import command
from .._session import Session
from .._waiting import off_loop
from ..errors import InvalidValue, UsageError
from ._tools import GuardedTool

A = TypeVar("A", bound=Agent[Any])


def protect(
    agent: A,
    session: Session | Callable[[RunContextWrapper[Any]], Session],
    *,
    names: Mapping[str, str] | None = None,
    unguarded: Iterable[str] = (),
) -> A:
    """Guards the function tools of `agent`, and of each agent that it hands off to or calls.

    The agents are changed in place, so give them all their tools first. `session` is a session, or
    a function from a run's context to one. A saved run must be resumed in the same session.

    A tool's name in the policy is its own, unless `names` gives another. What parchin cannot stand
    in front of, such as a hosted tool, is an error unless `unguarded` names it.
    """
    sessions, chosen = Sessions(session), calls.Names(names, unguarded)
    names, excused = chosen.renamed, chosen.unguarded
    agents, uncovered = _reachable(_checks.instance(agent, Agent, "agent"))
    if missing := sorted(uncovered - excused):
        raise InvalidValue(
            f"parchin cannot guard {missing}. Start MCP servers with `parchin.agents.mcp_server`, "
            "and let the rest through by naming them in `unguarded=`"
        )
    own = {tool.name for each in agents for tool in each.tools}
    if unknown := sorted(names.keys() - own):
        raise InvalidValue(f"`names` has {unknown}, and no agent has such a tool")

    def guarded(tool: Any) -> Any:
        if not isinstance(tool, FunctionTool) or _inner_agent(tool) or tool.name in excused:
            return tool
        if (earlier := GuardedTool.of(tool)) is None:
            name = names.get(tool.name, tool.qualified_name)
            return GuardedTool(tool, name, sessions).tool
        if earlier.sessions != sessions:
            raise UsageError(
                f"`{tool.name}` is already protected in another session. For an agent that serves "
                "many, protect it once with a function from the run's context to its session"
            )
        return tool

    plans = [[guarded(tool) for tool in each.tools if tool.name != PAGER] for each in agents]
    for each, tools in zip(agents, plans, strict=True):
        # A gateway brings its own paging tool, which serves the whole session.
        has_gateway = any(isinstance(server, _Gateway) for server in each.mcp_servers)
        pages = any(map(GuardedTool.of, tools)) and not has_gateway
        each.tools = [*tools, _pager(sessions)] if pages else tools
    return agent


class _Gateway(MCPServerStdio):
    pass


def mcp_server(session: Session, *server: str, **options: Any) -> MCPServerStdio:
    """An MCP server behind `parchin mcp`, with the policy, store and session of `session`.

    `server` is its command; with none, the policy's `[servers]` are started. `options` are those of
    `MCPServerStdio`. Its approvals are answered in the console or a terminal, not by interruption.
    """
    guard = _checks.instance(session, Session, "session").guard
    if guard._is_from_text or guard._gates:
        raise UsageError(
            "the gateway is another process, which can share a policy's file, but neither a policy "
            "given as `text` nor a gate written in Python. Use a guard without those"
        )
    args = ["mcp", "--policy", str(guard._policy_file)] if guard._policy_file else ["mcp"]
    args += ["--", *_checks.names(server, "server")] if server else []
    # The gateway decides which variables each server gets.
    env = os.environ | guard._variables | {"PARCHIN_SESSION": session.id}
    options.setdefault("client_session_timeout_seconds", 60)
    return _Gateway({"command": str(command()), "args": args, "env": env}, **options)


def _reachable(first: Agent[Any]) -> tuple[list[Agent[Any]], set[str]]:
    """Every agent that a run can get to, and the names of what no guard would see."""
    agents, uncovered = [first], set[str]()
    for agent in agents:
        others = [inner for tool in agent.tools if (inner := _inner_agent(tool))]
        uncovered |= {tool.name for tool in agent.tools if not isinstance(tool, FunctionTool)}
        uncovered |= {it.name for it in agent.mcp_servers if not isinstance(it, _Gateway)}
        for handoff in agent.handoffs:
            if isinstance(handoff, Agent):
                others.append(handoff)
            elif isinstance(target := handoff._agent_ref and handoff._agent_ref(), Agent):
                others.append(target)
            else:
                uncovered.add(handoff.agent_name)
        for other in others:
            if not any(other is known for known in agents):
                agents.append(other)
    return agents, uncovered


def _inner_agent(tool: object) -> Agent[Any] | None:
    inner = getattr(tool, "_agent_instance", None)
    return inner if isinstance(inner, Agent) else None


def _pager(sessions: Sessions) -> FunctionTool:
    async def more(context: ToolContext[Any], arguments: str) -> str:
        session = sessions.of(context)
        return await off_loop(lambda: calls.page(session, calls.parse(arguments)))

    schema = calls.pager_schema()
    return FunctionTool(PAGER, calls.PAGER_DESCRIPTION, schema, more, strict_json_schema=False)
