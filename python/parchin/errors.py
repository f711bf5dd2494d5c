"""What parchin raises. When there is no decision, the tool does not run."""


class Error(Exception):
    """The base of all of parchin's exceptions."""


class Refused(Error):
    """A call that has not run. Its text is written for the model: give it as the tool's result."""

    def __init__(
        self, message: str, call: str, gate: str | None, reason: str, rule: str | None
    ) -> None:
        super().__init__(message, call, gate, reason, rule)
        self.call = call
        """The call's id in the log and in the approval queue."""
        self.gate = gate
        """The gate that asked or denied."""
        self.reason = reason
        self.rule = rule
        """The policy key or built-in rule behind the verdict."""

    def __str__(self) -> str:
        return str(self.args[0])


class Denied(Refused):
    """The call may not run."""


class ApprovalPending(Refused):
    """The call waits for a person. Once they have approved, the same call runs, once."""


class ToolFailed(Error):
    """Stands in for a tool's own exception, whose text screening had to change."""


class PolicyError(Error, ValueError):
    """The policy cannot be read, or has a mistake."""


class StoreError(Error):
    """The store cannot be used, so there is no decision."""


class InvalidValue(Error, ValueError):
    """An argument has a value that cannot be used."""


class InvalidType(Error, TypeError):
    """An argument has a type that cannot be used."""


class InvalidProposal(Error, ValueError):
    """A model's reply is not a proposal. Show the model this text, and let it try again."""


class NotPending(Error, LookupError):
    """The call is not waiting for an answer."""


class Unpriced(Error, LookupError):
    """No price is known for the reply, or it reports no usage. No price is ever guessed."""


class UsageError(Error, RuntimeError):
    """Something was done where or when it cannot be, such as using a permit twice."""


class InternalError(Error, RuntimeError):
    """A bug in parchin."""
