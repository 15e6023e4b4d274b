"""A client of plain JSON-RPC, with no SDK. As a script, it runs the Python that it is given."""

import http.client
import json
import os
import sys
from urllib.parse import urlsplit


def http_request(url, body=b"", method="POST", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    body = body if isinstance(body, bytes) else json.dumps(body)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, f"{parts.path}?{parts.query}".rstrip("?"), body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    return response.status, text, response.headers


class Client:
    def __init__(self, url, **headers):
        self.url, self.headers = url, headers

    def post(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http_request(self.url, message, **self.headers)

    def greet(self):
        about = {"name": "test", "version": "1"}
        status, text, headers = self.post(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about
        )
        if "mcp-session-id" in headers:
            self.headers["mcp_session_id"] = headers["mcp-session-id"]
        return json.loads(text)["result"] if status == 200 else status

    def tools(self):
        return [tool["name"] for tool in json.loads(self.post("tools/list")[1])["result"]["tools"]]

    def call(self, tool, /, **arguments):
        """The text and `isError`, or the JSON-RPC error."""
        reply = json.loads(self.post("tools/call", name=tool, arguments=arguments)[1])
        if "error" in reply:
            return reply["error"]
        return "|".join(c["text"] for c in reply["result"]["content"]), reply["result"]["isError"]


if __name__ == "__main__":
    client = Client(os.environ["ENVHARNESS_MCP_URL"])
    call, goal = client.call, os.environ["ENVHARNESS_GOAL"]
    exec(sys.argv[1])
