"""Alembic's entry point. `storage.migrate` passes in a connection that already holds the migration lock."""

from alembic import context

from ctxfold.storage.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
