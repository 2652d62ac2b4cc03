//! No secret is released without its audit record, whatever fails.
//!
//! `release` has a fake guest attest, be claimed (taken by the client) and get its secret.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use sealroom_identity::SandboxId;
use sealroom_tests::{
    Caller, Postgres, Server, Verifier, built, default_timeout, in_ci_or_soak, signal,
};

use crate::{postgres_settings, serving};

/// Each sandbox that got its secret, with the proof that its claim is in the audit log.
#[derive(Default)]
struct Releases(Mutex<Vec<(SandboxId, String)>>);

impl Releases {
    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    async fn load_until_it_fails(&self, owner: &Caller, server: &Server) {
        let work = async || {
            while let Ok((guest, receipt)) = owner.release(server).await {
                self.0.lock().unwrap().push((guest.id(), receipt));
            }
        };
        join_all([(); 8].map(|()| work())).await;
    }

    /// The log must hold each release, and extend each checkpoint that was handed out.
    fn are_all_recorded_by(&self, verifier: &Verifier) {
        let seen = self.0.lock().unwrap();
        let mut filter = vec!["--secret=key".to_owned()];
        for (id, receipt) in &*seen {
            fs::write(verifier.path(&id.to_string()), receipt).unwrap();
            filter.push(format!("--checkpoint={id}"));
        }
        let rows = verifier.audit(&filter.iter().map(String::as_str).collect::<Vec<_>>());
        let recorded: HashSet<_> = rows
            .iter()
            .filter(|row| row["event"] == "admitted")
            .map(|row| row["sandbox"].as_str().unwrap())
            .collect();
        assert!(seen.iter().all(|(id, _)| recorded.contains(&*id.to_string())));
        eprintln!("{} releases were seen, and {} recorded", seen.len(), recorded.len());
    }
}

async fn kill_under_load(settings: &str) {
    let (verifier, mut server, owner) = serving(settings).await;
    let seen = Releases::default();
    for round in 0..in_ci_or_soak(3, 100) {
        let kill = async {
            let before = seen.count();
            while seen.count() == before {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            tokio::time::sleep(Duration::from_millis(round * 37 % 100)).await;
            signal(server.run.pid(), Signal::KILL);
        };
        tokio::time::timeout(default_timeout(), async {
            tokio::join!(seen.load_until_it_fails(&owner, &server), kill)
        })
        .await
        .unwrap();
        server = verifier.serve();
    }
    verifier.act_as("owner", &server);
    seen.are_all_recorded_by(&verifier);
}

#[tokio::test]
async fn kills_under_load_lose_no_record_on_sqlite() {
    kill_under_load(Verifier::UNLIMITED).await;
}

#[tokio::test]
async fn kills_under_load_lose_no_record_on_postgresql() {
    kill_under_load(&postgres_settings(&Postgres::start())).await;
}

#[tokio::test]
async fn a_full_disk_stops_releases_until_there_is_room() {
    let (verifier, server, owner) = serving(Verifier::UNLIMITED).await;
    let seen = Releases::default();
    drop(server);
    verifier
        .configure(&format!("{}\ndatabase.sqlite.path = 'disk/verifier.db'", Verifier::UNLIMITED));
    let script = r#"mkdir disk && mount -t tmpfs -o size=12m disk disk && cp verifier.db* disk &&
        head -c 10M /dev/zero >disk/ballast && exec "$0" --state . serve"#;
    let mut confined = Command::new("unshare");
    confined
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(built("sealroom-verifier"));
    let server = Server::start(confined.current_dir(verifier.path("")));
    verifier.act_as("owner", &server);
    let (waiting, _) = owner.release(&server).await.unwrap();

    seen.load_until_it_fails(&owner, &server).await;
    let link = waiting.connect(server.address("guests")).await.unwrap();
    let mut admitted = 1;
    let refusal = loop {
        match sealroom_tests::Guest::admit(&link, &owner).await {
            Ok(_) => admitted += 1,
            Err(status) => break status,
        }
    };
    assert_eq!(
        refusal.code(),
        tonic::Code::Internal,
        "a guest that is refused would stop for good"
    );
    let of_waiting = verifier.audit(&["--secret=key", "--sandbox", &waiting.id().to_string()]);
    assert_eq!(of_waiting.len(), admitted);

    fs::remove_file(format!("/proc/{}/cwd/disk/ballast", server.run.pid())).unwrap();
    owner.release(&server).await.unwrap();
    seen.are_all_recorded_by(&verifier);
    signal(server.run.pid(), Signal::TERM);
    assert!(server.run.finish().stderr.contains("disk is full"));
}
