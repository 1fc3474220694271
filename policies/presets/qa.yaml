# Questions and answers: little is pinned, and earlier ground is covered by layered summaries and recall.
name: qa
budget:
  working_memory: 3000
layers:
  preferences: 0.05
  summary: 0.2
memory:
  keep_above: 50
  pinned_fields: [name]
summary:
  tokens: 300
  levels: 3
