"""What `mm` draws on a terminal. A run with no terminal imports only `keyboard`."""
