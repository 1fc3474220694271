"""The wire formats. Each reads requests into a conversation and writes plans back; nothing else knows them."""
