"""The bounds of an agent's commands and file tools, and the bubblewrap box that enforces them."""

from mmd.sandbox.files import Location
from mmd.sandbox.hosts import Attendant, HostAnswer
from mmd.sandbox.opening import Sandboxes, SandboxRequest
from mmd.sandbox.probe import NoSandbox, record_consent
from mmd.sandbox.sandbox import Sandbox, Shared

__all__ = [
    "Attendant",
    "HostAnswer",
    "Location",
    "NoSandbox",
    "Sandbox",
    "SandboxRequest",
    "Sandboxes",
    "Shared",
    "record_consent",
]
