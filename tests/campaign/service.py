"""A client of one start of the service."""

import json
import re
import time
import uuid
from contextlib import suppress

import httpx

_PATIENCE_SECONDS = 45


def use(process, arguments, output, start):
    """Sees the job through and ends the service. Returns what the service said, unless it went first.

    `arguments` are those of `batch`. A job that outlived the last start is followed, and no other is begun,
    unless the start is the calm one, which must also ask again for that job's errors.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def waited(look):
        while not (found := look()):
            if not process.is_alive() or time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.02)
        return found

    def ended(job):
        reply = http.get(f"/v1/jobs/{job['id']}")
        if reply.is_server_error and "Stopping." in output():  # a second Ctrl-C cuts off requests too
            raise TimeoutError
        assert reply.is_success, f"{reply.text}\n{output()}"
        return reply.json()["state"] != "running" and reply.json()

    said = {}
    with suppress(TimeoutError, httpx.TransportError):
        url = waited(lambda: re.search(r"Listening on (\S+)\n", output()))[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=_PATIENCE_SECONDS) as http:
            job = next((one for one in http.get("/v1/jobs").json() if one["state"] == "running"), None)
            job = job and waited(lambda: ended(job))
            if not job or start.is_calm:
                request = {"task": arguments[2], "rows": _rows(arguments[0])}
                reply = http.post("/v1/jobs", json=request, headers={"idempotency-key": uuid.uuid4().hex})
                if reply.status_code == httpx.codes.SERVICE_UNAVAILABLE:  # the disk is full
                    raise TimeoutError
                assert reply.is_success, reply.text
                job = waited(lambda: ended(reply.json()))
            rows = http.get(f"/v1/jobs/{job['id']}/results").json()["rows"]
            said = {"job": job, "rows": rows, "spending": http.get("/v1/usage").json()}
    if said or "Stopping." not in output():  # a second signal would abandon its calls
        process.terminate()
    return said


def _rows(source):
    if source.is_file():
        return json.loads(source.read_text())
    return [
        {
            "id": entry.name,
            "files": {
                str(path.relative_to(entry)): path.read_text() for path in entry.rglob("*") if path.is_file()
            },
        }
        for entry in sorted(source.iterdir())
    ]
