"""The registry of backends. Each is imported and started only when it is first asked for."""
