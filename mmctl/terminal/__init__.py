"""What `mm` draws on a terminal. A piped question that goes well imports none of it."""
