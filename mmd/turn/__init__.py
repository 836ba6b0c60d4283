"""One turn of one agent: from a question, through model requests and calls, to an answer."""
