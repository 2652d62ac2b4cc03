//! The HTTP API through which the workload uses its DIDs. The attester builds each signed message itself.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use sealroom_credentials::{Refusal, json};
use sealroom_ipc::{AttesterClient, CallError, IssuedIdentity, Presentation, PresentationForm};
use sealroom_rpc::plain::{self, Answer, document, failure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use crate::CurrentIdentity;

const JSON: &str = "application/json";
const DEADLINE: Duration = Duration::from_secs(30);

pub(crate) async fn serve(stream: UnixStream, identity: CurrentIdentity) {
    let respond = |request| {
        let identity = identity.borrow().clone();
        async move {
            route(identity.as_deref(), &request).await.unwrap_or_else(|error| match error {
                CallError::Invalid(cause) => failure(StatusCode::BAD_REQUEST, cause),
                CallError::Denied(cause) => failure(StatusCode::FORBIDDEN, cause),
                CallError::Unavailable(cause) => failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
            })
        }
    };
    drop(tokio::time::timeout(DEADLINE, plain::answer(stream, respond)).await);
}

async fn route(
    identity: Option<&IssuedIdentity>,
    request: &Request<Bytes>,
) -> Result<Answer, CallError> {
    let identity = identity.ok_or_else(|| CallError::denied("this sandbox has no identity"))?;
    Ok(match (request.method().as_str(), request.uri().path()) {
        ("GET", "/v1/identity") => {
            document(JSON, summary(identity).map_err(CallError::unavailable)?.to_string())
        }
        ("POST", "/v1/presentation") => {
            let presentation: Presentation = body(request, "a challenge and an audience")?;
            let content_type = match presentation.form {
                PresentationForm::Jwt => "application/vp+jwt",
                PresentationForm::DataIntegrity => "application/vp",
            };
            document(content_type, AttesterClient.present(presentation).await?)
        }
        ("POST", "/v1/http-signature") => {
            let headers = AttesterClient.sign_http_request(body(request, "a method and a URL")?);
            document(JSON, json!(headers.await?).to_string())
        }
        _ => failure(
            StatusCode::NOT_FOUND,
            "expected GET /v1/identity, POST /v1/presentation or POST /v1/http-signature",
        ),
    })
}

fn body<T: DeserializeOwned>(request: &Request<Bytes>, what: &str) -> Result<T, CallError> {
    let parsed = json::parse(request.body()).and_then(|value| json::typed(&value, what));
    parsed.map_err(|refusal| CallError::Invalid(refusal.to_string()))
}

fn summary(identity: &IssuedIdentity) -> Result<Value, Refusal> {
    Ok(json!({
        "spiffe_id": identity.subject.spiffe_id,
        "did_key": identity.subject.id,
        "did_wba": identity.subject.did_wba,
        "simulated": identity.subject.simulated,
        "expires_at": identity.expires_at,
        "did_document": json::parse(identity.did_document.as_bytes())?,
        "credential": json::parse(identity.credential_json.as_bytes())?,
        "credential_jwt": identity.credential_jwt,
    }))
}
