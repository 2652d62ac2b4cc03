//! The verifier's decisions, on a real state folder and with evidence from real handshakes.

mod audit;
mod claims;
mod decisions;
mod endorsements;
mod federation;
mod forgery;
mod guests;
mod identities;
mod lifetimes;
mod peers;
mod policies;
mod replay;
mod restores;
mod rights;
mod rotation;
pub(crate) mod scene;
mod secrets;
mod state;
mod web;
mod workspaces;
mod wrong_decisions;

/// Every [`scene::Scene`] lives in the PostgreSQL that this variable names, if it is set.
const POSTGRES: &str = "SEALROOM_TEST_POSTGRES";

#[test]
fn the_same_suite_passes_on_postgresql() {
    let server = sealroom_tests::Postgres::start();
    let mut suite = std::process::Command::new(std::env::current_exe().unwrap());
    suite.env(POSTGRES, server.connection()).args(["ops::", "store::", "--skip", "on_postgresql"]);
    let outcome = sealroom_tests::Run::start(&mut suite, b"").slow().finish();
    let text = String::from_utf8_lossy(&outcome.stdout);
    assert!(outcome.code == Some(0) && text.contains("::claims::"), "{text}");
}
