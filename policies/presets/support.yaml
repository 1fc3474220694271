# Customer service: short tasks in a row, full of numbers and wishes that the customer will not repeat.
name: support
budget:
  working_memory: 12000
memory:
  keep_above: 55
  pinned_fields: [name, city, address, phone, email, user_id, order_number, ticket, invoice_title, budget, deadline,
                  tier, request_type]
summary:
  tokens: 150
