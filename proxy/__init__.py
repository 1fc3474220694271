"""The HTTP server, the command line, and everything else that does I/O besides storage."""
