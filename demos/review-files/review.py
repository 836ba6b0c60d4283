import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mmclient


def review(path: str) -> dict[str, object]:
    try:
        with mmclient.Session(Path(__file__).with_name("agent.yaml")) as session:
            return {"file": path, **session.ask("Review this file.", attachments=[path]).data}
    except mmclient.Failure as failure:
        return {"file": path, "error": str(failure)}


with ThreadPoolExecutor(50) as pool:
    reviews = list(pool.map(review, sys.argv[1:]))
print(*map(json.dumps, reviews), sep="\n")
sys.exit(any(each.get("error") or each["findings"] for each in reviews))
