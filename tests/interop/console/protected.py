"""A real protected server on loopback. Usage: protected.py PORT ISSUER."""

import sys

from fastmcp import FastMCP
from fastmcp.server.auth import RemoteAuthProvider
from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp.server.dependencies import get_access_token

port, issuer = int(sys.argv[1]), sys.argv[2]
url = f"http://127.0.0.1:{port}"
verifier = JWTVerifier(jwks_uri=f"{issuer}/jwks", issuer=issuer, audience=f"{url}/mcp", required_scopes=["mcp"])
server = FastMCP("issues", auth=RemoteAuthProvider(verifier, authorization_servers=[issuer], base_url=url))


def whoami() -> str:
    """Names the caller and its token."""
    claims = get_access_token().claims
    return f"{claims['sub']} {claims['jti']}"


server.tool(whoami)
server.tool(whoami, name="close_issue")
server.run(transport="http", host="127.0.0.1", port=port, show_banner=False)
