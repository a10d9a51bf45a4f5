"""A stand-in for the Hub's upload API, on the loopback address. Pushed files land in `root/<repo>/`."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

TOKEN = "hf_dummy"
_LARGE = (".safetensors", ".bin", ".pt", ".pth", ".parquet")


class StandInHub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_XET": "1", "HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "0"}
        self.start_afresh(root)

    def start_afresh(self, root):
        self.root = root
        self.blobs, self.created, self.commits = {}, [], []
        self.private = {}
        """For each repository that exists."""
        self.refuse_commits = False
        self.failures = {}
        """For a part of a path, the codes with which its next requests fail."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, authorization, raw):
        for part, codes in self.failures.items():
            if part in path and codes:
                return codes.pop(0), {"error": "Try again later"}
        if path.startswith("/lfs/"):
            self.blobs[hashlib.sha256(raw).hexdigest()] = raw
            return 200, {}
        if path == "/api/validate-yaml":
            return 200, {"errors": [], "warnings": []}
        if authorization != f"Bearer {TOKEN}":
            return 401, {"error": "Invalid credentials"}
        if path == "/api/repos/create":
            self.created.append(body := json.loads(raw))
            repo = f"{body.get('organization') or 'me'}/{body['name']}"
            self.private.setdefault(repo, bool(body.get("private") or body.get("visibility") == "private"))
            return 200, {"url": f"{self.url}/{repo}"}
        if (match := re.fullmatch(r"/api/(?:model|dataset)s/([\w-]+/[\w.-]+)", path)) and match[1] in self.private:
            files = [file.relative_to(self.root / match[1]) for file in (self.root / match[1]).rglob("*.*")]
            siblings = [{"rfilename": file.as_posix()} for file in files]
            return 200, {"id": match[1], "private": self.private[match[1]], "siblings": siblings}
        if (match := re.fullmatch(r"/(.+)/resolve/main/(.+)", path)) and (self.root / match[1] / match[2]).exists():
            return 200, (self.root / match[1] / match[2]).read_bytes()
        if "/preupload/" in path:
            modes = {f["path"]: "lfs" if f["path"].endswith(_LARGE) else "regular" for f in json.loads(raw)["files"]}
            return 200, {"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]}
        if path.endswith("/info/lfs/objects/batch"):
            objects = json.loads(raw)["objects"]
            return 200, {
                "objects": [o | {"actions": {"upload": {"href": f"{self.url}/lfs/{o['oid']}"}}} for o in objects]
            }
        if match := re.fullmatch(r"/api/models/([\w-]+/[\w.-]+)/commit/.+", path):
            return (403, {"error": "Storage limit reached"}) if self.refuse_commits else self._commit(match[1], raw)
        return 404, {"error": "not implemented"}

    def _commit(self, repo, raw):
        header, *lines = map(json.loads, raw.splitlines())
        for line in lines:
            value = line["value"]
            target = self.root / repo / value["path"]
            target.parent.mkdir(parents=True, exist_ok=True)
            large = line["key"] == "lfsFile"
            target.write_bytes(self.blobs[value["oid"]] if large else base64.b64decode(value["content"]))
        self.commits.append(header["value"]["summary"])
        oid = hashlib.sha1(raw).hexdigest()
        return 200, {"commitUrl": f"{self.url}/{repo}/commit/{oid}", "commitOid": oid}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        code, body = self.server.answer(urlparse(self.path).path, self.headers.get("Authorization"), raw)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("X-Repo-Commit", hashlib.sha1(data).hexdigest())
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = serve
