//! The network path from a host's guests to their verifier.

use tokio::net::TcpListener;
use tokio::sync::watch;

use super::Tamper;
use super::records::relay_records;
use crate::verifier::dial;

/// A TCP relay whose destination the host can change.
pub struct Route {
    /// For `hostd.toml`.
    pub address: String,
    plan: watch::Sender<(String, Option<Tamper>)>,
}

impl Route {
    /// Starts by relaying to `verifier` unchanged.
    pub async fn to(verifier: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let plan = watch::Sender::new((verifier.into(), None));
        let route = Self { address, plan: plan.clone() };
        tokio::spawn(async move {
            while let Ok((guest, _)) = listener.accept().await {
                let mut plan = plan.subscribe();
                let (verifier, tamper) = plan.borrow_and_update().clone();
                tokio::spawn(async move {
                    let Ok(verifier) = dial(&verifier).await else { return };
                    tokio::select! {
                        biased;
                        _ = plan.changed() => {}
                        () = relay_records(guest, verifier, tamper) => {}
                    }
                });
            }
        });
        route
    }

    /// Cuts the open connections. New ones go to `verifier`, under `tamper`.
    pub fn change(&self, verifier: &str, tamper: Option<&Tamper>) {
        self.plan.send_replace((verifier.into(), tamper.cloned()));
    }
}
