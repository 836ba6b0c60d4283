"""Sessions, the turn loop, relays, approvals and limits, free of any wire format."""
