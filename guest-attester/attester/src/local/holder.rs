//! The workload's use of its DIDs. It names the occasion, and the attester builds what is signed.

use bytes::Bytes;
use http::{Request, StatusCode};
use sealroom_credentials::{Holder, HolderError, json};
use sealroom_rpc::plain::{Answer, document, failure};
use sealroom_util::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::papers::Papers;

const JSON: &str = "application/json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Occasion {
    challenge: String,
    audience: String,
    #[serde(default)]
    form: Form,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    #[default]
    Jwt,
    DataIntegrity,
}

pub(super) fn respond(
    holder: &Holder,
    papers: Option<&Papers>,
    request: &Request<Bytes>,
) -> Answer {
    let Some(papers) = papers else {
        return failure(StatusCode::FORBIDDEN, "this sandbox has no identity");
    };
    route(holder, papers, request).unwrap_or_else(|error| match error {
        HolderError::Refused(refusal) => failure(StatusCode::BAD_REQUEST, refusal),
        error => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
    })
}

fn route(
    holder: &Holder,
    papers: &Papers,
    request: &Request<Bytes>,
) -> Result<Answer, HolderError> {
    let (issued, now) = (&papers.issued, Timestamp::now());
    Ok(match (request.method().as_str(), request.uri().path()) {
        ("GET", "/v1/identity") => document(JSON, summary(papers)?.to_string()),
        ("POST", "/v1/presentation") => {
            let Occasion { challenge, audience, form } =
                json::typed(&json::parse(request.body())?, "a challenge and an audience")?;
            let (content_type, credential) = match form {
                Form::Jwt => ("application/vp+jwt", &issued.credential_jwt),
                Form::DataIntegrity => ("application/vp", &issued.credential_json),
            };
            document(content_type, holder.present(credential, &challenge, &audience, now)?)
        }
        ("POST", "/v1/http-signature") => {
            let request = json::typed(&json::parse(request.body())?, "a method and a URL")?;
            document(JSON, json!(holder.sign_request(&issued.did_wba, &request, now)?).to_string())
        }
        _ => failure(
            StatusCode::NOT_FOUND,
            "expected GET /v1/identity, POST /v1/presentation or POST /v1/http-signature",
        ),
    })
}

fn summary(Papers { issued, expires_at, .. }: &Papers) -> Result<Value, HolderError> {
    Ok(json!({
        "spiffe_id": issued.spiffe_id,
        "did_key": issued.did_key,
        "did_wba": issued.did_wba,
        "simulated": issued.simulated,
        "expires_at": expires_at,
        "did_document": json::parse(issued.did_document.as_bytes())?,
        "credential": json::parse(issued.credential_json.as_bytes())?,
        "credential_jwt": issued.credential_jwt,
    }))
}
