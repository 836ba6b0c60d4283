"""One module for each API: how it encodes a request, and how it streams a reply."""
