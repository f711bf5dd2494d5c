"""An MCP server that offers the tools in a file and runs none of them: listed_server.py TOOLS.json.

It appends every message that it gets to `journal.jsonl`, so that a test can see what reached it.
"""

import json
import os
import sys
from pathlib import Path

for line in sys.stdin:
    with open("journal.jsonl", "a") as journal:
        journal.write(line)
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            version = request["params"]["protocolVersion"]
            result = {"protocolVersion": version, "capabilities": {"tools": {}}}
        case "tools/list":
            result = {"tools": json.loads(Path(sys.argv[1]).read_text())}
        case "tools/call":
            result = {"content": [{"type": "text", "text": os.environ.get("RESULT", "ran")}]}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
