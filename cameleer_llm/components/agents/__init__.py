"""Agents in routes: `ai-tool:` routes as tools, the `agent` step, and resuming the runs that they leave waiting."""
