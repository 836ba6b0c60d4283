"""Sessions and their traces, in SQLite."""
