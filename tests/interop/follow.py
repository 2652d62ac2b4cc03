"""A workload on Python's spiffe package. It does what `spiffe-client follow` does, then a token."""

import queue

from spiffe import JwtSvid, WorkloadApiClient

updates = queue.Queue()
with WorkloadApiClient() as client:
    stream = client.stream_x509_contexts(updates.put, updates.put, retry_connect=False)
    keys = set()
    while True:
        context = updates.get()
        if isinstance(context, Exception):
            raise context
        svid = context.default_svid
        bundle = context.x509_bundle_set.get_bundle_for_trust_domain(svid.spiffe_id.trust_domain)
        keys.add(svid.private_key.private_numbers().private_value)
        print(svid.spiffe_id, len(bundle.x509_authorities), flush=True)
        if len(keys) > 1 and len(bundle.x509_authorities) > 1:
            break
    stream.cancel()

    token = client.fetch_jwt_svid({"db"}).token
    bundle = client.fetch_jwt_bundles().get_bundle_for_trust_domain(svid.spiffe_id.trust_domain)
    assert JwtSvid.parse_and_validate(token, bundle, {"db"}).spiffe_id == svid.spiffe_id
    assert client.validate_jwt_svid(token, "db").spiffe_id == svid.spiffe_id
