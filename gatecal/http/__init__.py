"""Gates over HTTP. It needs only the runtime."""
