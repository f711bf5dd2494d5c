"""One guard around everything an AI agent does.

    import parchin

    guard = parchin.Guard("parchin.toml")

    @guard.tool
    def search(query: str) -> str: ...

`InjectionGuard` defends retrieval, `cost` prices a reply, and `parchin.agents`,
`parchin.langgraph` and `parchin.pydantic_ai` guard the agents of those frameworks.
"""

from ._command import command
from ._cost import Cost, Usage, cost
from ._gates import Call, Gate, Objection, ask, deny
from ._guard import Guard
from ._injection import Answer, Context, Flagged, InjectionGuard, Passage, Retriever, Scan, Sentence
from ._native import VERSION
from ._permit import Permit
from ._proposal import Proposal
from ._records import Approval, Finding, Ledger, Screened
from ._session import Session
from .errors import (
    ApprovalPending,
    Denied,
    Error,
    InternalError,
    InvalidProposal,
    InvalidType,
    InvalidValue,
    NotPending,
    PolicyError,
    Refused,
    StoreError,
    ToolFailed,
    Unpriced,
    UsageError,
)

__version__ = VERSION
__all__ = [
    "Answer",
    "Approval",
    "ApprovalPending",
    "Call",
    "Context",
    "Cost",
    "Denied",
    "Error",
    "Finding",
    "Flagged",
    "Gate",
    "Guard",
    "InjectionGuard",
    "InternalError",
    "InvalidProposal",
    "InvalidType",
    "InvalidValue",
    "Ledger",
    "NotPending",
    "Objection",
    "Passage",
    "Permit",
    "PolicyError",
    "Proposal",
    "Refused",
    "Retriever",
    "Scan",
    "Screened",
    "Sentence",
    "Session",
    "StoreError",
    "ToolFailed",
    "Unpriced",
    "Usage",
    "UsageError",
    "ask",
    "command",
    "cost",
    "deny",
]
