"""The hook chain and its runners."""
