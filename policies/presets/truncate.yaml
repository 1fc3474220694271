# Drops the oldest turns and remembers nothing of them. Unlike a sliding window, it keeps the prompt cache warm.
name: truncate
strategies: [truncate]
fold:
  depth: 0.5
  recent_turns: 1000
layers:
  recent: 0.5
profile:
  enabled: false
