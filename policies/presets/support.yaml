# Customer service: short tasks in a row, where an earlier topic or a withdrawn wish misleads the model.
name: support
budget:
  working_memory: 5000
fold:
  early: [scene_change, withdrawal, closing]
layers:
  facts: 0.1
  summary: 0.05
memory:
  keep_above: 55
  pinned_fields: [name, city, address, phone, email, user_id, order_number, ticket, invoice_title, budget, deadline,
                  tier, request_type]
scenes:
  archive: true                  # the laptop's facts leave when the talk turns to monitors
summary:
  tokens: 150
