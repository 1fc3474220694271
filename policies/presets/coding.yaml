# Coding agents: the default's working memory, and the user's word on paths and the stack outlasts any task.
name: coding
memory:
  pinned_fields: [name, ticket, task, path, stack]
summary:
  tokens: 250
