# Every key of ctxfold's configuration. Active lines hold the defaults; commented-out ones are examples.
#
#   cp config.example.yaml config.yaml
#   ctxfold check --config config.yaml
#   ctxfold serve --config config.yaml
#
# Any value may hold ${VARIABLE} or ${VARIABLE:-default}. Paths are relative to this file. Flags win over it.

host: 127.0.0.1                  # beyond loopback, an api_key needs `clients`
port: 8787                       # 0 takes any free port
workers: 1                       # processes that share the port and the database
db: ctxfold.db                   # a SQLite file, or postgresql://user:password@host/database

upstream:
  url: https://api.openai.com/v1 # the base URL, as an OpenAI SDK takes it
  api_key: null                  # null passes each caller's own key through; or ${OPENAI_API_KEY}
  window: null                   # of its models, in tokens; null asks the upstream, then a table of known models
  timeout_seconds: 600           # the longest silence; a stream that keeps sending has no limit

policy: default                  # a preset (default, passthrough, truncate, support, coding, qa), a name, or a file
budget: null                     # tokens for the whole prompt, under every policy; null leaves it to the policy

# Policy files by name, for `policy`, `models` and the x-ctxfold-policy header. Edits apply without a restart.
policies:
  # shop: policies/shop.yaml

# Settings by model name. The first match wins.
models:
  # - match: "qwen*"             # a shell pattern, case-sensitive
  #   upstream:                  # the same keys as above, none of them inherited
  #     url: http://127.0.0.1:8080/v1
  #   policy: coding
  #   window: 32768
  #   price:                     # for `ctxfold stats`, in place of the table's
  #     input: 0.2               # per million tokens
  #     output: 0.8
  #     cache_read: 0.1          # multiples of the input price
  #     cache_write: 1.0

# With any client listed, every caller needs one of these keys. They are never forwarded.
clients:
  # - name: shop
  #   keys: ["${SHOP_KEY}"]      # list two while rotating
  #   tenant: acme               # clients of one tenant share sessions and profiles; the default is the name
  #   upstream_key: ${SHOP_OPENAI_KEY}  # in place of upstream.api_key
  #   policies: [support, qa]    # the only ones it may use; the default is all
  #   requests_per_minute: 600

# Where else to find ids, after x-ctxfold-session and x-ctxfold-user. List only what your own application sets.
identity:
  session_headers: []            # such as X-OpenWebUI-Chat-Id
  session_fields: []             # of the body, such as metadata.conversation_id
  user_headers: []               # such as X-OpenWebUI-User-Id
  user_fields: []                # such as user

# A model that writes summaries in the background. Without one the memory only quotes.
summariser:
  # url: https://api.openai.com/v1
  # model: gpt-4.1-mini
  # api_key: ${OPENAI_API_KEY}
  # extra_body: {temperature: 0}  # added to each request; a null takes a field out
  # timeout_seconds: 120
  # max_source_tokens: 16000     # the most conversation that one call is given

# An embeddings endpoint for recall, in place of the bundled English embeddings.
embeddings:
  # url: https://api.openai.com/v1
  # model: text-embedding-3-small
  # api_key: ${OPENAI_API_KEY}
  # extra_body: {dimensions: 256}
  # timeout_seconds: 2           # how long a request waits for it, before using the bundled ones

log:
  on_failure: refuse             # when the log cannot be written: refuse with 503, or forward unrecorded
  retention_days: null           # erase older records; null keeps them for ever

# For `ctxfold stats`.
prices:
  currency: USD                  # of `models[].price`, and of the report
  per_usd: null                  # units of that currency to a dollar, for the table's prices
  cache_read: 0.1                # multiples of the input price, where a model's own are unknown
  cache_write: 1.25

admin_token: null                # for the inspector and metrics; null makes one at the first start
allowed_origins: []              # web pages that may call the API, such as https://chat.example.com
max_body_mb: 100                 # of a request, after decompression
cache_mb: 48                     # parsed conversations that each worker keeps in memory
shutdown_seconds: 600            # how long SIGTERM waits for running requests
