"""The sandbox's one error."""


class SandboxError(Exception):
    """A program could not be installed or started. The message is meant for the user."""
