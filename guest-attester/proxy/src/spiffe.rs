//! The SPIFFE Workload API.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use prost_types::value::Kind;
use sealroom_credentials::spiffe::{Bundle, JwtSvid};
use sealroom_identity::TrustDomain;
use sealroom_ipc::{AttesterClient, CallError, IssuedIdentity, Secret};
use sealroom_proto::SecretValue;
use sealroom_proto::spiffe::spiffe_workload_api_server::{
    SpiffeWorkloadApi, SpiffeWorkloadApiServer,
};
use sealroom_proto::spiffe::{
    JwtBundlesRequest, JwtBundlesResponse, Jwtsvid, JwtsvidRequest, JwtsvidResponse,
    ValidateJwtsvidRequest, ValidateJwtsvidResponse, X509BundlesRequest, X509BundlesResponse,
    X509svid, X509svidRequest, X509svidResponse,
};
use sealroom_util::Timestamp;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_stream::wrappers::WatchStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use crate::CurrentIdentity;

const CALL_SPACING: Duration = Duration::from_millis(20);
const MAX_REQUEST_BYTES: usize = 128 << 10;

type Reply<T> = Result<Response<T>, Status>;
type Updates<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub(super) struct Api {
    identity: CurrentIdentity,
    /// Cached JWT SVIDs, each reused for half its lifetime. The verifier bounds their number.
    tokens: Mutex<HashMap<BTreeSet<String>, (SecretValue, Timestamp)>>,
    next_call: Mutex<Instant>,
}

impl Api {
    pub(super) fn new(identity: CurrentIdentity) -> Self {
        Self { identity, tokens: Mutex::default(), next_call: Mutex::new(Instant::now()) }
    }

    pub(super) async fn serve(self: Arc<Self>, stream: tokio::net::UnixStream) {
        let service =
            SpiffeWorkloadApiServer::from_arc(self).max_decoding_message_size(MAX_REQUEST_BYTES);
        sealroom_rpc::serve(stream, service, ()).await;
    }

    /// The access check of every call.
    fn identity<T>(&self, request: &Request<T>) -> Result<Arc<IssuedIdentity>, Status> {
        // A request that was forged through some other service of the workload would lack this header.
        if request.metadata().get("workload.spiffe.io").is_none_or(|value| value != "true") {
            return Err(Status::invalid_argument("expected the metadata workload.spiffe.io: true"));
        }
        let identity = self.identity.borrow().clone();
        identity.ok_or_else(|| Status::permission_denied("this sandbox has no identity"))
    }

    /// Streams `view` of the identity now, and again after each renewal.
    fn follow<R, T: 'static>(
        &self,
        request: &Request<R>,
        view: fn(&IssuedIdentity) -> Result<T, Status>,
    ) -> Reply<Updates<T>> {
        self.identity(request)?;
        let updates = WatchStream::new(self.identity.clone())
            .filter_map(move |identity| Some(view(&*identity?)));
        Ok(Response::new(Box::pin(updates)))
    }

    async fn token(
        &self,
        identity: &IssuedIdentity,
        audiences: BTreeSet<String>,
    ) -> Result<SecretValue, Status> {
        let mut tokens = self.tokens.lock().await;
        tokens.retain(|_, (_, until)| Timestamp::now() < *until);
        if let Some((token, _)) = tokens.get(&audiences) {
            return Ok(token.clone());
        }
        let _guard = self.throttle().await;
        let issued = AttesterClient.issue_jwt_svid(audiences.iter().cloned().collect()).await;
        let Secret(token) = issued.map_err(status)?;
        let now = Timestamp::now();
        let first = audiences.first().map_or("", String::as_str);
        // A token under keys that are newer than the bundles is not kept.
        let checked = JwtSvid::verify(
            &String::from_utf8_lossy(token.expose()),
            &bundles(identity)?,
            first,
            now,
        );
        if let Some(expiry) =
            checked.ok().and_then(|it| Timestamp::from_unix(it.claims()["exp"].as_i64()?).ok())
        {
            tokens.insert(audiences, (token.clone(), now.plus(expiry.since(now) / 2)));
        }
        Ok(token)
    }

    /// Lets the workload make one call to the verifier at a time, at a limited rate.
    async fn throttle(&self) -> MutexGuard<'_, Instant> {
        let mut next_call = self.next_call.lock().await;
        tokio::time::sleep_until(*next_call).await;
        *next_call = Instant::now() + CALL_SPACING;
        next_call
    }
}

#[tonic::async_trait]
impl SpiffeWorkloadApi for Api {
    type FetchX509SVIDStream = Updates<X509svidResponse>;
    type FetchX509BundlesStream = Updates<X509BundlesResponse>;
    type FetchJWTBundlesStream = Updates<JwtBundlesResponse>;

    async fn fetch_x509svid(
        &self,
        request: Request<X509svidRequest>,
    ) -> Reply<Self::FetchX509SVIDStream> {
        self.follow(&request, |identity| {
            let mut federated_bundles = by_domain(identity, x509_roots)?;
            let svid = X509svid {
                spiffe_id: identity.subject.spiffe_id.to_string(),
                x509_svid: identity.svid.0.clone(),
                x509_svid_key: identity.svid_key.0.expose().to_vec(),
                bundle: federated_bundles
                    .remove(&format!("spiffe://{}", identity.subject.spiffe_id.domain))
                    .unwrap_or_default(),
                hint: String::new(),
            };
            Ok(X509svidResponse { svids: vec![svid], crl: Vec::new(), federated_bundles })
        })
    }

    async fn fetch_x509_bundles(
        &self,
        request: Request<X509BundlesRequest>,
    ) -> Reply<Self::FetchX509BundlesStream> {
        self.follow(&request, |identity| {
            Ok(X509BundlesResponse { crl: Vec::new(), bundles: by_domain(identity, x509_roots)? })
        })
    }

    async fn fetch_jwt_bundles(
        &self,
        request: Request<JwtBundlesRequest>,
    ) -> Reply<Self::FetchJWTBundlesStream> {
        self.follow(&request, |identity| {
            Ok(JwtBundlesResponse {
                bundles: by_domain(identity, |bundle| bundle.jwt_keys().to_string().into())?,
            })
        })
    }

    async fn fetch_jwtsvid(&self, request: Request<JwtsvidRequest>) -> Reply<JwtsvidResponse> {
        let identity = self.identity(&request)?;
        let JwtsvidRequest { audience, spiffe_id: wanted } = request.into_inner();
        let spiffe_id = identity.subject.spiffe_id.to_string();
        if audience.is_empty() {
            return Err(Status::invalid_argument("expected at least one audience"));
        }
        if !wanted.is_empty() && wanted != spiffe_id {
            return Err(Status::permission_denied(format!(
                "this sandbox's only identity is {spiffe_id}"
            )));
        }
        let token = self.token(&identity, audience.into_iter().collect()).await?;
        let svid = String::from_utf8_lossy(token.expose()).into_owned();
        Ok(Response::new(JwtsvidResponse {
            svids: vec![Jwtsvid { spiffe_id, svid, hint: String::new() }],
        }))
    }

    async fn validate_jwtsvid(
        &self,
        request: Request<ValidateJwtsvidRequest>,
    ) -> Reply<ValidateJwtsvidResponse> {
        let identity = self.identity(&request)?;
        let _guard = self.throttle().await;
        let date = AttesterClient.date().await.map_err(status)?;
        // A host that stops the guest's timers must not keep withdrawn keys trusted.
        if date >= identity.expires_at {
            return Err(Status::unavailable("this sandbox's bundles have expired"));
        }
        let ValidateJwtsvidRequest { audience, svid } = request.get_ref();
        let svid = JwtSvid::verify(svid, &bundles(&identity)?, audience, date)
            .map_err(|refusal| Status::invalid_argument(refusal.to_string()))?;
        Ok(Response::new(ValidateJwtsvidResponse {
            spiffe_id: svid.subject().to_owned(),
            claims: svid.claims().as_object().map(to_struct),
        }))
    }
}

fn status(error: CallError) -> Status {
    match error {
        CallError::Invalid(cause) => Status::invalid_argument(cause),
        CallError::Denied(cause) => Status::permission_denied(cause),
        CallError::Unavailable(cause) => Status::unavailable(cause),
    }
}

fn bundles(identity: &IssuedIdentity) -> Result<BTreeMap<TrustDomain, Bundle>, Status> {
    let parse = |(domain, json): (&String, &String)| {
        anyhow::Ok((domain.parse()?, Bundle::parse(json.as_bytes())?))
    };
    let parsed = identity.bundles.iter().map(parse).collect::<Result<_, _>>();
    parsed.map_err(|error| Status::internal(format!("the verifier's bundles: {error}")))
}

fn by_domain(
    identity: &IssuedIdentity,
    encode: fn(&Bundle) -> Vec<u8>,
) -> Result<HashMap<String, Vec<u8>>, Status> {
    let entry = |(domain, bundle)| (format!("spiffe://{domain}"), encode(&bundle));
    Ok(bundles(identity)?.into_iter().map(entry).collect())
}

fn x509_roots(bundle: &Bundle) -> Vec<u8> {
    bundle.x509_roots().concat()
}

fn to_struct(members: &serde_json::Map<String, Value>) -> prost_types::Struct {
    prost_types::Struct {
        fields: members.iter().map(|(name, value)| (name.clone(), to_value(value))).collect(),
    }
}

fn to_value(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => {
            Kind::ListValue(prost_types::ListValue { values: items.iter().map(to_value).collect() })
        }
        Value::Object(members) => Kind::StructValue(to_struct(members)),
    };
    prost_types::Value { kind: Some(kind) }
}
