"""The operator's routes."""

from aiohttp import web


def add_routes(app: web.Application) -> None:
    """Registers the inspector, the admin API and the metrics."""
