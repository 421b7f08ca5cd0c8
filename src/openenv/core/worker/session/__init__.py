"""One session: its environment, its reset options and its sequence numbers. No sockets."""
