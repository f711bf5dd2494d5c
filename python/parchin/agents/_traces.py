"""A trace processor that keeps metadata in parchin's log, and sends nothing anywhere.

Each field that is kept is named here. Prompts, arguments, results and error texts never are.
"""

import json
import weakref
from datetime import datetime
from typing import Any

from agents import Span, Trace, TracingProcessor, get_current_trace, set_trace_processors

from .. import _checks
from .._cost import as_json
from .._guard import Guard
from .._session import Session

NAMES = ("name", "agent_name", "model", "from_agent", "to_agent", "server")
NUMBERS = ("turn", "triggered")
TOKENS = ("input_tokens", "output_tokens")

SESSIONS: "weakref.WeakKeyDictionary[Trace, Session]" = weakref.WeakKeyDictionary()


def trace_locally(guard: Guard) -> None:
    """Replaces the SDK's trace processors, whose default uploads whole conversations to OpenAI."""
    set_trace_processors([LocalTraces(guard)])


def note_session(session: Session) -> None:
    """Says which session the run in progress belongs to."""
    if (trace := get_current_trace()) is not None:
        SESSIONS[trace] = session


class LocalTraces(TracingProcessor):
    """Logs each span in the session of its run, and charges model replies to its ledger."""

    def __init__(self, guard: Guard) -> None:
        self._guard = _checks.instance(guard, Guard, "guard")

    def on_span_end(self, span: Span[Any]) -> None:
        trace, data = get_current_trace(), span.span_data
        session = (trace and SESSIONS.get(trace)) or self._guard.current()
        details = {"agent": "openai-agents", "event": data.type, "success": span.error is None}
        details |= {"trace": span.trace_id, "span": span.span_id, "parent": span.parent_id}
        if span.started_at and span.ended_at:
            took = datetime.fromisoformat(span.ended_at) - datetime.fromisoformat(span.started_at)
            details |= {"time": span.ended_at, "duration_ms": round(took.total_seconds() * 1e3)}
        details |= {k: v for k in NAMES if isinstance(v := getattr(data, k, None), str)}
        details |= {k: v for k in NUMBERS if isinstance(v := getattr(data, k, None), int)}
        usage = getattr(data, "usage", None) or {}
        details |= {key: usage[key] for key in TOKENS if isinstance(usage.get(key), int)}
        tool = details.pop("name", None) if data.type == "function" else None
        known = {key: value for key, value in details.items() if value is not None}
        session._native.note(session.id, tool, json.dumps(known))

        if data.type == "response" and data.response is not None:
            session._native.record_reply(session.id, as_json(data.response))
        elif data.type == "generation" and usage:
            reply = {"object": "response", "model": data.model, "usage": usage}
            session._native.record_reply(session.id, as_json(reply))

    def on_trace_start(self, trace: Trace) -> None:
        """A trace is only its spans."""

    def on_trace_end(self, trace: Trace) -> None:
        """A trace is only its spans."""

    def on_span_start(self, span: Span[Any]) -> None:
        """A span is logged once, when it ends."""

    def force_flush(self) -> None:
        """Nothing is held back."""

    def shutdown(self) -> None:
        """Nothing is held back."""
