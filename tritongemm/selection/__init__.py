"""Which solution runs a problem: the legal candidates, the cost model, the table and its lookup."""
