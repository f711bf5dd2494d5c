"""A program that calls the echo server's tools through the Python library, one for each line.

It first prints its variables, which `parchin run` may have set.
"""

import json
import os
import sys

import echo_server
import parchin

guard = parchin.Guard()


def call(session, tool, args):
    def function(**arguments):
        result = echo_server.call({"name": tool, "arguments": arguments})["result"]
        if result["isError"]:
            raise OSError(result["content"][0]["text"])
        return result["content"][0]["text"]

    try:
        return guard.session(session).tool(f"up.{tool}")(function)(**args), False
    except (parchin.Refused, parchin.ToolFailed, OSError) as error:
        return str(error), True


print(json.dumps(dict(os.environ)), flush=True)
for line in sys.stdin:
    print(json.dumps(call(*json.loads(line))), flush=True)
