"""The state of a session, and the context that each piece of its work runs in."""
