//! The workload's secrets, as files in memory and as environment variables.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::Context;
use sealroom_guest_boot::{SECRETS, WORKLOAD_ROOT};
use sealroom_identity::SecretName;
use sealroom_ipc::Policy;
use sealroom_proto::v1::secret::Content;
use sealroom_proto::v1::{Admission, Secret};
use sealroom_rules::Manifest;

/// No secret's name starts with a dot.
const STAGING: &str = ".incoming";

/// Replaces each file in one step, so that a running command never reads half a value. A brokered
/// secret's file holds its surrogate: a random placeholder, which the proxy replaces with the value.
pub(crate) fn install(
    Admission { secrets, names, variables, .. }: &Admission,
    policy: &mut Policy,
    is_locked: bool,
) -> anyhow::Result<()> {
    if is_locked {
        variables.keys().try_for_each(|name| sealroom_rules::check_locked_variable(name))?;
    }
    policy.variables = (variables.iter())
        .map(|(variable, name)| Ok((variable.clone(), name.parse()?)))
        .collect::<anyhow::Result<_>>()?;
    policy.surrogates.retain(|name, _| names.iter().any(|kept| kept == name.as_str()));
    let folder = Path::new(SECRETS);
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !names.iter().any(|name| entry.file_name() == **name) {
            overwrite(&entry.path()).and_then(|_| fs::remove_file(entry.path()))?;
        }
    }
    for Secret { name, content } in secrets {
        let name: SecretName = name.parse()?;
        let content = content.as_ref().context("a secret has neither a value nor brokering")?;
        // Keep the file: Landlock would deny a new one to running commands that are restricted to a list of
        // files (a command manifest).
        if let Content::Brokering(brokering) = content
            && policy.surrogates.contains_key(&name)
            && folder.join(name.as_str()).try_exists()?
        {
            policy.broker(name, brokering.clone().try_into()?)?;
            continue;
        }
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o440)
            .open(folder.join(STAGING))?;
        match content {
            Content::Value(value) => {
                policy.surrogates.remove(&name);
                file.write_all(value.expose())?;
            }
            Content::Brokering(brokering) => file.write_all(
                policy.broker(name.clone(), brokering.clone().try_into()?)?.as_bytes(),
            )?,
        }
        fchown(&file, Some(WORKLOAD_ROOT), None)?;
        fs::rename(folder.join(STAGING), folder.join(name.as_str()))?;
    }
    Ok(())
}

/// The variables that hold a secret or its surrogate. A command under a `manifest` gets only those that it lists.
pub(crate) fn variables(
    policy: &Policy,
    manifest: Option<&Manifest>,
) -> io::Result<BTreeMap<String, String>> {
    let read = |(variable, name): (&String, &SecretName)| {
        let content = fs::read(Path::new(SECRETS).join(name.as_str()))?;
        let value = sealroom_rules::variable_value(&content).map_err(io::Error::other)?;
        Ok((variable.clone(), value.to_owned()))
    };
    let is_listed = |name| manifest.is_none_or(|it| it.secrets.contains(name));
    policy.variables.iter().filter(|(_, name)| is_listed(*name)).map(read).collect()
}

/// Overwrites every file. The guest stops next, so a failure leaves nothing more to try.
pub(crate) fn wipe() {
    for entry in fs::read_dir(SECRETS).into_iter().flatten().flatten() {
        drop(overwrite(&entry.path()));
    }
}

fn overwrite(path: &Path) -> io::Result<u64> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_verifier_makes_a_locked_sandbox_run_code_through_a_variable() {
        let variables = [("BASH_ENV".to_owned(), "key".to_owned())].into();
        let update = Admission { variables, ..Admission::default() };
        let error = install(&update, &mut Policy::default(), true).unwrap_err();
        assert!(error.to_string().contains("could change what a locked workload runs"), "{error}");
    }
}
