"""One task graph for every judge call: slots, budget, retries and reuse."""
