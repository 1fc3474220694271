# How upstreams word the refusals that ctxfold can answer with another prompt. Case does not matter.

# The prompt was too long.
overflows:
  - 'context[_ ](?:length|window|size)[_ ]exceed'                 # OpenAI, LiteLLM, MiniMax, z.ai
  - 'exceed_context_size'                                         # llama.cpp
  - 'maximum context length'                                      # vLLM, OpenRouter, Mistral, DeepSeek
  - '(?:prompt|input) (?:is )?too long'                           # Anthropic, Bedrock, Ollama, z.ai
  - "(?:exceeds?|greater than|longer than|overflows) (?:the )?(?:available |model'?s |maximum )*context"  # LM Studio, SGLang, Together
  - '(?:prompt|input)[\w ()]{0,30} exceeds (?:the )?(?:max|limit)' # Gemini, Copilot, z.ai
  - 'exceeded model token limit'                                  # Kimi
  - 'maximum prompt length'                                       # xAI
  - 'range of input length'                                       # DashScope
  - 'reduce the length of the messages'                           # Groq, Cerebras
  - 'configured context size'
  - 'loaded with (?:a )?context length of only'                   # LM Studio

# These say that the caller sent too much in a minute, and nothing about the window.
rate_limits: ['rate[_ ]limit', 'tokens per (?:minute|day)', 'throttl']

# The group is the model's window.
windows:
  - 'maximum (?:context|prompt) length is ([\d,]+)'
  - '"n_ctx\\?": ?(\d+)'
  - 'tokens (?:>|\\u003e) (\d+) maximum'
  - 'tokens allowed \(?(\d+)'
  - 'limit of (\d+)'
  - 'token limit: (\d+)'
  - 'input length should be \[\d+, ?(\d+)'
  - '(?:context|allowed(?: input)?) (?:length|size) (?:of (?:only )?|is |\()([\d,]+)'
  - 'with (\d+) maximum context length'

# The group is the size of the prompt.
sizes:
  - '"n_prompt_tokens\\?": ?(\d+)'
  - 'too long: (\d+) tokens'
  - '(?:input|prompt) token count (?:\(|of )(\d+)'
  - '(?:resulted in|request contains|prompt (?:contains|has)) ([\d,]+) tokens'
  - '\binput (?:length )?\(?(\d+)(?: tokens)?\)? (?:exceeds|is longer)'
  - '\b(\d+) (?:in (?:the|your) (?:messages|prompt)|input tokens|of text input|tokens from the input)'

# Reasoning was sent under another prompt than the one that it is bound to.
signatures:
  - '(?:signature|prefix).{0,60}thinking|thinking.{0,80}(?:signature|prefix|bound to)'
