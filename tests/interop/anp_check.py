"""Has the anp package verify a DID document and, if given, the signature of one request."""

import json
import sys
from pathlib import Path

from anp.authentication.did_wba import validate_did_document_binding
from anp.authentication.http_signatures import verify_http_message_signature

document = json.loads(Path(sys.argv[1]).read_text())
if not validate_did_document_binding(document, verify_proof=True):
    sys.exit("the document is refused")
if sys.argv[2:]:
    url, body, headers = sys.argv[2:]
    accepted, cause, _ = verify_http_message_signature(
        document, "POST", url, json.loads(headers), body.encode()
    )
    if not accepted:
        sys.exit(f"the signature is refused: {cause}")
