"""What the steps of an agent did: to files, to its plan, and whether they worked."""
