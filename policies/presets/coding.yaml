# Coding agents: the task, the files in use and the user's choice of stack outlast everything else.
name: coding
budget:
  working_memory: 8000
fold:
  depth: 0.5
layers:
  files: 0.25
memory:
  keep_above: 60
  pinned_fields: [name, ticket, task, path, stack]
summary:
  tokens: 250
