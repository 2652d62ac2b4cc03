//! The hosts that a client lists. Any of them may be down, full or lying.

use futures_util::future::join_all;
use sealroom_identity::SandboxId;
use sealroom_proto::v1::StopRequest;
use sealroom_proto::v1::host_client::HostClient;
use sealroom_rpc::Transport;

use crate::link::{Link, call};
use crate::{Client, Error, ErrorKind, Party};

impl Link {
    pub(crate) async fn host(&self) -> Result<HostClient<Transport>, Error> {
        self.transport().await.map(HostClient::new)
    }

    pub(crate) async fn stop_vm(&self, id: SandboxId, of_any_client: bool) -> Result<(), Error> {
        self.stop(StopRequest { sandbox_id: id.to_string(), of_any_client, in_background: false })
            .await
    }

    async fn stop(&self, request: StopRequest) -> Result<(), Error> {
        call(Party::Host, self.host().await?.stop(request)).await.map(drop)
    }
}

/// The address and error of each host that failed a request.
#[derive(Default)]
pub(crate) struct Failures<'a>(Vec<(&'a str, Error)>);

impl<'a> Failures<'a> {
    pub(crate) fn add(&mut self, address: &'a str, error: Error) {
        self.0.push((address, error));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Combines the failures. The kind is that of the first one that says more than "not found" or
    /// "unavailable".
    pub(crate) fn into_error(mut self) -> Error {
        self.0.sort_by_key(|(_, error)| {
            (
                error.kind() == ErrorKind::NotFound,
                error.kind() == ErrorKind::Unavailable(Party::Host),
            )
        });
        let is_several = self.0.len() > 1;
        let mut failures = self.0.into_iter();
        match failures.next() {
            None => Error::input("client.toml names no [host]"),
            Some((_, error)) if !is_several => error,
            Some((address, error)) => failures.fold(
                error.with_line(format!("That was the host {address}.")),
                |all, (address, error)| all.with_line(format!("{address}: {error}")),
            ),
        }
    }
}

impl Client {
    /// Asks all hosts at once. It is enough that one succeeds.
    pub(crate) async fn on_each_host<'a, F>(
        &'a self,
        ask: impl Fn(&'a Link) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let answers = self.hosts.iter().zip(join_all(self.hosts.iter().map(ask)).await);
        let failures: Vec<_> =
            answers.filter_map(|(host, answer)| Some((&*host.address, answer.err()?))).collect();
        if failures.len() < self.hosts.len() {
            Ok(())
        } else {
            Err(Failures(failures).into_error())
        }
    }

    /// A VM that no host knows counts as stopped.
    pub(crate) async fn stop_vm(&self, id: SandboxId, in_background: bool) -> Result<(), Error> {
        let request =
            StopRequest { sandbox_id: id.to_string(), of_any_client: true, in_background };
        match self.on_each_host(|host| host.stop(request.clone())).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            stopped => stopped,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn combined(kinds: &[ErrorKind]) -> Error {
        let mut failures = Failures::default();
        for (address, kind) in ["first", "second", "third"].into_iter().zip(kinds) {
            failures.add(address, Error::new(*kind, "no"));
        }
        failures.into_error()
    }

    #[test]
    fn the_most_informative_failure_leads_and_every_host_is_named() {
        let error = combined(&[
            ErrorKind::NotFound,
            ErrorKind::Unavailable(Party::Host),
            ErrorKind::Attestation,
        ]);
        assert_eq!(error.kind(), ErrorKind::Attestation);
        assert_eq!(error.to_string(), "no\n  That was the host third.\n  second: no\n  first: no");
    }

    #[test]
    fn an_unreachable_host_is_never_read_as_absence() {
        let down = ErrorKind::Unavailable(Party::Host);
        assert_eq!(combined(&[ErrorKind::NotFound, down]).kind(), down);
        assert_eq!(combined(&[]).kind(), ErrorKind::Input);
    }
}
