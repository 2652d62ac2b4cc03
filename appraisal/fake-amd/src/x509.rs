//! Writes certificates and CRLs as AMD does, departures from DER included.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeyPair;
use aws_lc_rs::signature::RSA_PSS_SHA384;
use time::OffsetDateTime;
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::tags::{TAG_BITSTRING, TAG_IA5STRING};
use yasna::{DERWriter, Tag, construct_der};

use crate::Error;

const AMD: &[u64] = &[1, 3, 6, 1, 4, 1, 3704, 1];
const RSA_PSS: &[u64] = &[1, 2, 840, 113_549, 1, 1, 10];
const MGF1: &[u64] = &[1, 2, 840, 113_549, 1, 1, 8];
const SHA384: &[u64] = &[2, 16, 840, 1, 101, 3, 4, 2, 2];

/// An X.509 extension.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extension {
    /// Its identifier.
    pub oid: Vec<u64>,
    /// Whether a reader must understand it.
    pub critical: bool,
    /// Its content.
    pub value: Vec<u8>,
}

impl Extension {
    /// Bare bytes under AMD's arc (its OID prefix), which `arc` extends.
    pub fn amd_bytes(arc: &[u64], value: &[u8]) -> Self {
        Self { oid: [AMD, arc].concat(), critical: false, value: value.to_vec() }
    }

    /// An INTEGER under AMD's arc.
    pub fn amd_number(arc: &[u64], number: u8) -> Self {
        Self::amd_bytes(arc, &construct_der(|w| w.write_u8(number)))
    }

    /// An IA5String under AMD's arc.
    pub fn amd_text(arc: &[u64], text: &str) -> Self {
        Self::amd_bytes(arc, &construct_der(|w| write_raw(w, TAG_IA5STRING, text.as_bytes())))
    }

    /// Basic constraints.
    pub fn authority(is_ca: bool) -> Self {
        let value = construct_der(|w| w.write_sequence(|w| w.next().write_bool(is_ca)));
        Self { oid: vec![2, 5, 29, 19], critical: true, value }
    }

    /// Key usage: 0x04 signs certificates, 0x02 signs CRLs. AMD always declares one unused bit.
    pub fn key_usage(bits: u8) -> Self {
        let value = construct_der(|w| write_raw(w, TAG_BITSTRING, &[1, bits]));
        Self { oid: vec![2, 5, 29, 15], critical: true, value }
    }

    /// One CRL distribution point.
    pub fn crl_url(url: &str) -> Self {
        let full_name = |w: DERWriter| {
            w.write_tagged(Tag::context(0), |w| write_raw(w, Tag::context(6), url.as_bytes()));
        };
        let value = construct_der(|w| {
            w.write_sequence(|w| {
                w.next().write_sequence(|w| w.next().write_tagged(Tag::context(0), full_name));
            });
        });
        Self { oid: vec![2, 5, 29, 31], critical: false, value }
    }

    fn write(&self, w: DERWriter) {
        w.write_sequence(|w| {
            write_oid(w.next(), &self.oid);
            if self.critical {
                w.next().write_bool(true);
            }
            w.next().write_bytes(&self.value);
        });
    }
}

/// What a certificate is to say.
#[derive(Debug, Clone)]
pub struct CertificateSpec {
    /// The X.509 version, counted from 1.
    pub version: u8,
    /// The serial number. AMD gives every leaf 0.
    pub serial: u64,
    /// The subject's O.
    pub organisation: String,
    /// The subject's CN.
    pub common_name: String,
    /// The first valid second.
    pub not_before: OffsetDateTime,
    /// The last valid second.
    pub not_after: OffsetDateTime,
    /// The PSS salt length that is declared. The signature always uses 48.
    pub salt_length: u8,
    /// Whether to spell out the default PSS trailer field.
    pub explicit_trailer: bool,
    /// The extensions, in order.
    pub extensions: Vec<Extension>,
}

impl CertificateSpec {
    /// Adds `extension`, in place of any with the same identifier.
    pub fn set(&mut self, extension: Extension) {
        self.extensions.retain(|old| old.oid != extension.oid);
        self.extensions.push(extension);
    }

    pub(crate) fn issue(
        &self,
        spki: &[u8],
        issuer: &Self,
        key: &KeyPair,
    ) -> Result<Vec<u8>, Error> {
        let algorithm = pss(self.salt_length, self.explicit_trailer);
        let body = construct_der(|w| {
            w.write_sequence(|w| {
                w.next()
                    .write_tagged(Tag::context(0), |w| w.write_u8(self.version.saturating_sub(1)));
                w.next().write_u64(self.serial);
                w.next().write_der(&algorithm);
                issuer.write_name(w.next());
                w.next().write_sequence(|w| {
                    write_time(w.next(), self.not_before);
                    write_time(w.next(), self.not_after);
                });
                self.write_name(w.next());
                w.next().write_der(spki);
                w.next().write_tagged(Tag::context(3), |w| write_extensions(w, &self.extensions));
            });
        });
        sign(&body, &algorithm, key)
    }

    fn write_name(&self, w: DERWriter) {
        let attributes = [(11, "Simulation"), (10, &self.organisation), (3, &self.common_name)];
        w.write_sequence(|w| {
            for (kind, text) in attributes {
                w.next().write_set(|w| {
                    w.next().write_sequence(|w| {
                        write_oid(w.next(), &[2, 5, 4, kind]);
                        w.next().write_utf8_string(text);
                    });
                });
            }
        });
    }
}

/// What a revocation list is to say.
#[derive(Debug, Clone)]
pub struct CrlSpec {
    /// When it was issued.
    pub this_update: OffsetDateTime,
    /// When it goes out of date.
    pub next_update: OffsetDateTime,
    /// The serial numbers of revoked intermediates.
    pub revoked: Vec<u64>,
    /// Its extensions, if any.
    pub extensions: Vec<Extension>,
}

impl CrlSpec {
    pub(crate) fn issue(&self, issuer: &CertificateSpec, key: &KeyPair) -> Result<Vec<u8>, Error> {
        let algorithm = pss(48, false);
        let body = construct_der(|w| {
            w.write_sequence(|w| {
                w.next().write_u8(1);
                w.next().write_der(&algorithm);
                issuer.write_name(w.next());
                write_time(w.next(), self.this_update);
                write_time(w.next(), self.next_update);
                if !self.revoked.is_empty() {
                    self.write_entries(w.next());
                }
                if !self.extensions.is_empty() {
                    w.next()
                        .write_tagged(Tag::context(0), |w| write_extensions(w, &self.extensions));
                }
            });
        });
        sign(&body, &algorithm, key)
    }

    fn write_entries(&self, w: DERWriter) {
        w.write_sequence(|w| {
            for serial in &self.revoked {
                w.next().write_sequence(|w| {
                    w.next().write_u64(*serial);
                    write_time(w.next(), self.this_update);
                });
            }
        });
    }
}

fn sign(body: &[u8], algorithm: &[u8], key: &KeyPair) -> Result<Vec<u8>, Error> {
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PSS_SHA384, &SystemRandom::new(), body, &mut signature)
        .map_err(|_| Error::Crypto("sign a certificate"))?;
    Ok(construct_der(|w| {
        w.write_sequence(|w| {
            w.next().write_der(body);
            w.next().write_der(algorithm);
            w.next().write_bitvec_bytes(&signature, 8 * signature.len());
        });
    }))
}

fn pss(salt_length: u8, explicit_trailer: bool) -> Vec<u8> {
    let algorithm = |oid, parameters: &[u8]| {
        construct_der(|w| {
            w.write_sequence(|w| {
                write_oid(w.next(), oid);
                w.next().write_der(parameters);
            });
        })
    };
    let hash = algorithm(SHA384, &construct_der(|w| w.write_null()));
    let parameters = construct_der(|w| {
        w.write_sequence(|w| {
            w.next().write_tagged(Tag::context(0), |w| w.write_der(&hash));
            w.next().write_tagged(Tag::context(1), |w| w.write_der(&algorithm(MGF1, &hash)));
            w.next().write_tagged(Tag::context(2), |w| w.write_u8(salt_length));
            if explicit_trailer {
                w.next().write_tagged(Tag::context(3), |w| w.write_u8(1));
            }
        });
    });
    algorithm(RSA_PSS, &parameters)
}

fn write_extensions(w: DERWriter, extensions: &[Extension]) {
    w.write_sequence(|w| extensions.iter().for_each(|extension| extension.write(w.next())));
}

fn write_time(w: DERWriter, time: OffsetDateTime) {
    match UTCTime::from_datetime_opt(time) {
        Some(short) => w.write_utctime(&short),
        None => w.write_generalized_time(&GeneralizedTime::from_datetime(time)),
    }
}

fn write_oid(w: DERWriter, oid: &[u64]) {
    w.write_oid(&ObjectIdentifier::from_slice(oid));
}

fn write_raw(w: DERWriter, tag: Tag, content: &[u8]) {
    w.write_tagged_implicit(tag, |w| w.write_bytes(content));
}
