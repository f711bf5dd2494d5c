"""parchin for the OpenAI Agents SDK, which `pip install "parchin[agents]"` brings.

    protect(agent, guard.session("issue-12"))
    trace_locally(guard)
    result = await Runner.run(agent, "Answer the issue.")

A call that needs a person becomes one of the run's `interruptions`. Answer it as the SDK says, with
`state.approve` or `state.reject`, or in parchin's console and then with `take_answers`.
"""

from ._answers import approval_of, take_answers
from ._protect import mcp_server, protect
from ._traces import LocalTraces, trace_locally

__all__ = ["LocalTraces", "approval_of", "mcp_server", "protect", "take_answers", "trace_locally"]
