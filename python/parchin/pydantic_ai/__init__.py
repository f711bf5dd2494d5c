"""parchin for Pydantic AI, which `pip install "parchin[pydantic-ai]"` brings.

    outputs = [str, DeferredToolRequests]
    agent = Agent(model, tools=tools, output_type=outputs, capabilities=[capability(session)])

A call that needs a person is one of the `approvals` that the run ends with. Answer it as Pydantic
AI says, with `DeferredToolResults`, or in parchin's console and then with `take_answers`.
"""

try:
    import pydantic_ai  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. Run `pip install "parchin[pydantic-ai]"`') from error

from ._answers import approval_of, take_answers
from ._protect import capability

__all__ = ["approval_of", "capability", "take_answers"]
