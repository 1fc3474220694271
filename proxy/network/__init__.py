"""Who is calling, and the connections to upstreams."""
