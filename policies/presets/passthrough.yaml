# Forwards every request byte for byte, and logs it.
name: passthrough
strategies: []
profile:
  enabled: false
