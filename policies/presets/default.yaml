# Serves chats and agents alike. Every other policy starts from these values.
name: default
# Plan and log each prompt, but forward the original.
shadow: false
# truncate: drop old turns. summarise: keep a memory of them. retrieve: recall them on demand.
# Any strategy implies truncate. With none, requests are only logged.
strategies: [truncate, summarise, retrieve]

budget:
  tokens: null                   # the whole prompt, tools included; `--budget` sets it
  working_memory: 32000          # without `tokens`: this much on top of the system prompt and tools,
  window_share: 0.7              # but at most this share of the model's window
  encoding: cl100k_base_offline  # bundled; any other tiktoken encoding is downloaded at start-up
  oversize_user_message: refuse  # past the model's window: refuse, or clip its middle

fold:
  trigger: 1.0                   # fold when this share of working memory is full,
  depth: 0.5                     # down to at most this share
  recent_turns: 6                # turns kept verbatim, as far as they fit `layers.recent`
  early: []                      # also fold below budget at: scene_change, withdrawal, closing

# The most that each layer takes, as shares of working memory.
layers:
  recent: 0.1                    # verbatim turns; the previous exchange stays even when it is larger
  pinned: 0.3                    # standing rules and pinned fields; these alone may exceed `fold.depth`
  preferences: 0.2
  facts: 0.3                     # all that the user typed, or else what may be needed later
  summary: 0.03                  # the opening message, and what is still open
  calls: 0.08                    # the trail of an agent's steps
  names: 0.05                    # code names that an agent may use again
  files: 0.24                    # the file regions that an agent is working on
  recall: 0.75                   # the note on the newest turn

memory:
  keep_above: 60                 # items that score more are active
  drop_below: 30                 # items that score less are archived; those between are pending
  half_life_turns: 40
  half_life_hours: null          # also decay with time
  temporary_turns: 12            # "for now" details expire after this many turns, or when their task ends
  corrections: true              # a quotation brings along the later statements that may change it
  pinned_fields: [name, city, address, phone, email, user_id, order_number, ticket, invoice_title, budget, deadline,
                  tier]
  fields: {}                     # your own, such as  plate: {patterns: ['plate is ([A-Z0-9-]+)']}
  rule_patterns: []              # a user's statement that matches one of these is a standing rule

scenes:
  detect: true                   # notice changes of topic; `x-ctxfold-scene` names them instead
  archive: false                 # leave other scenes' facts out of the memory, even when there is room

summary:
  tokens: 400                    # the length asked of a summariser model
  levels: 2                      # model summaries kept side by side before the older ones roll up

recall:
  max_tokens: 3000
  price: 0.013                   # quote what has this chance of being needed for each 1,000 tokens; lower recalls more
  gate: true                     # false ignores the price, so that every turn fills its note
  embeddings: 0.5                # weight of meaning against words; 0 is lexical only
  model: null                    # a static embedding model in place of the bundled one: a hub id or a folder

# Names to add to the built-in ones. * matches anything.
tools:
  instructions: []               # tools and files whose result instructs the agent, such as skill or AGENTS.md
  reports: []                    # tools whose result cannot be fetched again, such as a sub-agent's
  read_only: []                  # tools and shell programs that change no file

state:
  required: []                   # business-state fields that show as unknown until they are set

profile:
  enabled: true                  # needs `x-ctxfold-user`
  facts_per_turn: 5
  expire_days: null
