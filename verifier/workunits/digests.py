"""How files and documents are named by their content."""

import hashlib
import json


def bytes_digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def canonical_digest(value: object) -> str:
    """Unlike the journal's digests, this leaves non-ASCII text unescaped, as workers do."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return bytes_digest(text.encode())
