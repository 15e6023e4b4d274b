"""The environment variables that hold a server's token and address."""

import os

TOKEN_VARIABLE = "ENVHARNESS_OPENENV_TOKEN"
MCP_TOKEN_VARIABLE = "ENVHARNESS_MCP_TOKEN"
URL_VARIABLE = "ENVHARNESS_OPENENV_URL"


def token_from_environment(variable: str = TOKEN_VARIABLE) -> str | None:
    return os.environ.get(variable, "").strip() or None
