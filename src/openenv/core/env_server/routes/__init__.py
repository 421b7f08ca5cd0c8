"""The front's HTTP and WebSocket routes."""
