//! `client.toml`. Relative paths start at its folder.

use std::path::PathBuf;

use sealroom_identity::PublicKey;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(crate) const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) version: u32,
    pub(crate) trust: PathBuf,
    pub(crate) credentials: PathBuf,
    pub(crate) default_image: Option<PathBuf>,
    /// The host's OVMF firmware, for a bring-up domain: a trust domain that only tests a new
    /// SEV-SNP machine.
    pub(crate) ovmf: Option<PathBuf>,
    /// Where the keys of jobs' results are kept.
    pub(crate) jobs: Option<PathBuf>,
    pub(crate) verifier: Verifier,
    /// The hosts. An auditor's configuration needs none.
    #[serde(default, deserialize_with = "one_or_more")]
    pub(crate) host: Vec<Host>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verifier {
    pub(crate) address: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Host {
    pub(crate) address: String,
    pub(crate) key: PublicKey,
}

/// `[host]` or `[[host]]`. An untagged enum would hide which field is at fault.
fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Host>, D::Error> {
    struct Hosts;

    impl<'de> Visitor<'de> for Hosts {
        type Value = Vec<Host>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("[host] or [[host]]")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<Host>, A::Error> {
            Host::deserialize(MapAccessDeserializer::new(map)).map(|host| vec![host])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Host>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(Hosts)
}

#[cfg(test)]
mod tests {
    use sealroom_identity::PrivateKey;
    use sealroom_util::file;

    use super::*;

    fn read(hosts: &str) -> Result<Config, String> {
        let key = PrivateKey::generate().unwrap().public().to_string();
        let start = "version = 1\ntrust = 't'\ncredentials = 'c'\n[verifier]\naddress = 'v'\n";
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("client.toml");
        std::fs::write(&path, format!("{start}{}", hosts.replace("KEY", &key))).unwrap();
        file::read_toml(&path).map_err(|error| error.to_string())
    }

    #[test]
    fn hosts_are_absent_or_one_table_or_a_list_in_order() {
        let addresses =
            |text| Vec::from_iter(read(text).unwrap().host.into_iter().map(|host| host.address));
        assert!(addresses("").is_empty());
        assert_eq!(addresses("[host]\naddress = 'a'\nkey = 'KEY'"), ["a"]);
        let two = "[[host]]\naddress = 'b'\nkey = 'KEY'\n[[host]]\naddress = 'a'\nkey = 'KEY'";
        assert_eq!(addresses(two), ["b", "a"]);
    }

    #[test]
    fn an_error_in_a_host_names_the_field() {
        for table in ["[host]", "[[host]]"] {
            let error = |fields| read(&format!("{table}\n{fields}")).err().unwrap();
            assert!(error("address = 'a'").contains("missing field `key`"));
            assert!(error("adress = 'a'").contains("unknown field `adress`"));
        }
    }
}
