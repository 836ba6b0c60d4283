"""A sandbox's only ways to the network: a filtering proxy, and forwarded ports."""
