# Questions with long answers: the asker's own words are kept, and old answers are left to recall.
name: qa
budget:
  working_memory: 8000
summary:
  tokens: 300
  levels: 3
