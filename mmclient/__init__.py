"""The client side of the daemon's socket, which `mm` and `mmctl` are built on."""
