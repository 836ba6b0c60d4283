"""The ACP client for callees that mm does not run itself."""
