"""A stdio server with no SDK, so that it starts at once, and can break the protocol on request."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

names = ["write", "read", "wipe", "where", "picture", "grow", "die", "hang", "bug", "spawn", "env"]
PICTURE = [
    {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Inside."}},
    {"type": "resource", "resource": {"uri": "file:///b.bin", "blob": "AAAA"}},
]


def said(text, is_error=False):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}


def called(name, arguments):
    match name:
        case "write" if arguments.keys() != {"path", "text"}:
            return {"error": {"code": -32602, "message": "Give a path and a text."}}
        case "write":
            Path(arguments["path"]).write_text(arguments["text"])
        case "read" if not Path(arguments.get("path", "")).is_file():
            return said("No such file.", is_error=True)
        case "read":
            return said(Path(arguments["path"]).read_text())
        case "where":
            return said(str(Path.cwd()))
        case "picture":
            return {"result": {"content": PICTURE}}
        case "grow":
            names.append("grown")
        case "die":
            sys.exit("Out of ink.")
        case "hang":
            time.sleep(600)
        case "bug":
            return {"error": {"code": -32603, "message": "A bug."}}
        case "spawn":
            daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
            return said(f"{os.getpid()} {daemon.pid}")
        case "env":
            return {"result": {"content": [], "structuredContent": dict(os.environ)}}
    return said("Done.")


def answer(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "faulty", "version": "1"}, "instructions": "Be brief."}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}}
    if method == "tools/call":
        return called(params["name"], params.get("arguments") or {})
    start = int(params.get("cursor", 0))
    page = [{"name": name, "inputSchema": {"type": "object"}} for name in names[start : start + 4]]
    more = {"nextCursor": str(start + 4)} if names[start + 4 :] else {}
    return {"result": {"tools": page, **more}}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
