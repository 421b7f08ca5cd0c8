"""The processes that run sessions, and the supervisor that keeps track of them."""
