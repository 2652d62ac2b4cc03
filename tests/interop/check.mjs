// Has jose or Digital Bazaar's libraries verify one file.
//   check.mjs svid FILE ISSUER AUDIENCE             finds its keys by OIDC discovery
//   check.mjs jwt|credential FILE DOCUMENT...       DID documents and our context
//   check.mjs presentation FILE DOCUMENT...         for the challenge n-1 and the audience lab
import { webcrypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { contexts } from "@digitalbazaar/credentials-context";
import { DataIntegrityProof } from "@digitalbazaar/data-integrity";
import { createVerifyCryptosuite } from "@digitalbazaar/eddsa-jcs-2022-cryptosuite";
import * as vc from "@digitalbazaar/vc";
import { decodeList } from "@digitalbazaar/vc-bitstring-status-list";
import * as jose from "jose";

globalThis.crypto ??= webcrypto;
const [kind, path, ...rest] = process.argv.slice(2);
const text = readFileSync(path, "utf8");

if (kind === "svid") {
  const [issuer, audience] = rest;
  const discovery = await (await fetch(`${issuer}/.well-known/openid-configuration`)).json();
  const keys = jose.createRemoteJWKSet(new URL(discovery.jwks_uri), { timeoutDuration: 120_000 });
  const algorithms = discovery.id_token_signing_alg_values_supported;
  await jose.jwtVerify(text, keys, { issuer: discovery.issuer, audience, algorithms });
  process.exit(0);
}

const documents = new Map(contexts);
for (const document of rest.map((file) => JSON.parse(readFileSync(file, "utf8")))) {
  documents.set(document.id ?? "urn:sealroom:context:v1", document);
  for (const method of document.verificationMethod ?? []) {
    documents.set(method.id, { "@context": "https://w3id.org/security/multikey/v1", ...method });
  }
}

if (kind === "jwt") {
  const key = ({ kid }) => jose.importJWK(documents.get(kid).publicKeyJwk, "ES384");
  await jose.jwtVerify(text, key, { typ: "vc+jwt" });
  process.exit(0);
}

const options = {
  suite: new DataIntegrityProof({ cryptosuite: createVerifyCryptosuite() }),
  checkStatus: async ({ credential: { credentialStatus: entry } }) => {
    const list = await (await fetch(entry.statusListCredential)).json();
    const { verified } = await vc.verifyCredential({ credential: list, ...options });
    const bits = await decodeList(list.credentialSubject);
    if (bits.getStatus(Number(entry.statusListIndex))) throw new Error("revoked");
    return { verified };
  },
  documentLoader: async (url) => {
    if (!documents.has(url)) throw new Error(`${url} would have to be fetched`);
    return { contextUrl: null, documentUrl: url, document: documents.get(url) };
  },
};
const result =
  kind === "credential"
    ? await vc.verifyCredential({ credential: JSON.parse(text), ...options })
    : await vc.verify({ presentation: JSON.parse(text), challenge: "n-1", domain: "lab", ...options });
if (!result.verified) {
  console.error(JSON.stringify(result, (_, it) => (it instanceof Error ? it.errors ?? it.message : it)));
  process.exit(1);
}
