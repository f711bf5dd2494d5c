"""An agent for `eval run`, which starts quickly. It asks the model about its input, and prints the
reply, unless the input's first word says otherwise. With `--lines` it stays for every case."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request


def answer(text):
    with open("started.txt", "a") as journal:
        journal.write(f"{os.getpid()} {text[:20]}\n")
    match text.split()[0]:
        case "CRASH" if not os.path.exists("fixed"):
            sys.exit("Bad key ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8")
        case "HANG" if not os.path.exists("fixed"):
            with open("child.pid", "w") as file:
                file.write(str(subprocess.Popen(["sleep", "100"]).pid))
            time.sleep(100)
        case "SILENT":
            return ""
        case "FLOOD":
            print("x" * 5_000_000)
            print("x" * 5_000_000, file=sys.stderr)
    body = {"model": "gpt-6-luna", "input": text[:100], "max_output_tokens": 100}
    headers = {"authorization": "Bearer sk-dummy", "x-parchin-session": "mine"}
    url = os.environ["OPENAI_BASE_URL"] + "/responses"
    try:
        reply = urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), headers)
        )
    except urllib.error.HTTPError as error:
        sys.exit(error.read().decode())
    return json.load(reply)["output"][0]["content"][0]["text"]


if "--lines" in sys.argv:
    for line in sys.stdin:
        case = json.loads(line)
        print("A line of its own.")
        print(json.dumps({"id": case["id"], "output": answer(case["input"])}), flush=True)
else:
    print(answer(sys.stdin.read()))
