"""The coding agents that we know, by name. `hook.AGENTS` has the names too, so that it need not import them."""

from skillspec_otel.agents.claude_code import CLAUDE_CODE
from skillspec_otel.agents.codex import CODEX

AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX)}
