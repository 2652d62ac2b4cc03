//! The schema of an agent card in A2A (Agent2Agent) 1.0. Readers drop any other members before they
//! check a signature.

use sealroom_credentials::{Cause, Refusal};
use serde_json::{Map, Value};

use self::Shape::{Any, Flag, List, Named, Object, OptionalFlag, Text};

pub(super) enum Shape {
    Text,
    /// `false` is its default, which a signed card leaves out.
    Flag,
    OptionalFlag,
    Any,
    List(&'static Shape),
    /// An object with keys of the author's choosing.
    Named(&'static Shape),
    Object(&'static [(&'static str, Shape)]),
}

const TEXTS: Shape = List(&Text);
const SCOPES: (&str, Shape) = ("scopes", Named(&Text));
const TOKEN_URL: (&str, Shape) = ("tokenUrl", Text);
const REFRESH_URL: (&str, Shape) = ("refreshUrl", Text);
const AUTHORIZATION_URL: (&str, Shape) = ("authorizationUrl", Text);
const DESCRIPTION: (&str, Shape) = ("description", Text);
const REQUIREMENTS: (&str, Shape) =
    ("securityRequirements", List(&Object(&[("schemes", Named(&Object(&[("list", TEXTS)])))])));

const FLOWS: Shape = Object(&[
    (
        "authorizationCode",
        Object(&[AUTHORIZATION_URL, TOKEN_URL, REFRESH_URL, SCOPES, ("pkceRequired", Flag)]),
    ),
    ("clientCredentials", Object(&[TOKEN_URL, REFRESH_URL, SCOPES])),
    ("implicit", Object(&[AUTHORIZATION_URL, REFRESH_URL, SCOPES])),
    ("password", Object(&[TOKEN_URL, REFRESH_URL, SCOPES])),
    ("deviceCode", Object(&[("deviceAuthorizationUrl", Text), TOKEN_URL, REFRESH_URL, SCOPES])),
]);

const SCHEME: Shape = Object(&[
    ("apiKeySecurityScheme", Object(&[DESCRIPTION, ("location", Text), ("name", Text)])),
    ("httpAuthSecurityScheme", Object(&[DESCRIPTION, ("scheme", Text), ("bearerFormat", Text)])),
    ("oauth2SecurityScheme", Object(&[DESCRIPTION, ("flows", FLOWS), ("oauth2MetadataUrl", Text)])),
    ("openIdConnectSecurityScheme", Object(&[DESCRIPTION, ("openIdConnectUrl", Text)])),
    ("mtlsSecurityScheme", Object(&[DESCRIPTION])),
]);

const INTERFACE: Shape = Object(&[
    ("url", Text),
    ("protocolBinding", Text),
    ("tenant", Text),
    ("protocolVersion", Text),
]);

const CAPABILITIES: Shape = Object(&[
    ("streaming", OptionalFlag),
    ("pushNotifications", OptionalFlag),
    ("extendedAgentCard", OptionalFlag),
    (
        "extensions",
        List(&Object(&[("uri", Text), DESCRIPTION, ("required", Flag), ("params", Named(&Any))])),
    ),
]);

const SKILL: Shape = Object(&[
    ("id", Text),
    ("name", Text),
    DESCRIPTION,
    ("tags", TEXTS),
    ("examples", TEXTS),
    ("inputModes", TEXTS),
    ("outputModes", TEXTS),
    REQUIREMENTS,
]);

pub(super) const CARD: Shape = Object(&[
    ("name", Text),
    DESCRIPTION,
    ("supportedInterfaces", List(&INTERFACE)),
    ("provider", Object(&[("url", Text), ("organization", Text)])),
    ("version", Text),
    ("documentationUrl", Text),
    ("iconUrl", Text),
    ("capabilities", CAPABILITIES),
    ("securitySchemes", Named(&SCHEME)),
    REQUIREMENTS,
    ("defaultInputModes", TEXTS),
    ("defaultOutputModes", TEXTS),
    ("skills", List(&SKILL)),
]);

impl Shape {
    /// `value` without the members that this shape lacks. `name` is for the refusal.
    pub(super) fn keep(&self, name: &str, value: &Value) -> Result<Value, Refusal> {
        Ok(match (self, value) {
            (Text, Value::String(_)) | (Flag | OptionalFlag, Value::Bool(_)) | (Any, _) => {
                value.clone()
            }
            (List(item), Value::Array(items)) => {
                items.iter().map(|it| item.keep(name, it)).collect::<Result<_, _>>()?
            }
            (Named(member), Value::Object(members)) => {
                let kept =
                    members.iter().map(|(key, it)| Ok((key.clone(), member.keep(name, it)?)));
                kept.collect::<Result<Map<_, _>, Refusal>>()?.into()
            }
            (Object(known), Value::Object(_)) => {
                let mut kept = Map::new();
                for (name, shape) in *known {
                    if !matches!(
                        (shape, &value[name]),
                        (_, Value::Null) | (Flag, Value::Bool(false))
                    ) {
                        kept.insert((*name).to_owned(), shape.keep(name, &value[name])?);
                    }
                }
                kept.into()
            }
            _ => {
                return Err(
                    Cause::Malformed.refusal(format_args!("{name} as A2A 1.0 has it"), value)
                );
            }
        })
    }
}
