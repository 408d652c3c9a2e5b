"""An MCP server on stdio with one tool, `create_ticket`, which repeats the title that it is given."""

import json
import sys

TOOL = {
    "name": "create_ticket",
    "description": "Create a ticket in the tracker.",
    "inputSchema": {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]},
}


def answer(method, params):
    """Return the `result` or `error` member of the response to a request."""
    if method == "initialize":
        server = {"serverInfo": {"name": "tracker", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": server | {"protocolVersion": params["protocolVersion"]}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": f"Created ticket: {params['arguments']['title']}"}]}}
    return {"error": {"code": -32601, "message": f"No method {method}"}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            response = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
