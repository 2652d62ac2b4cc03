//! Replicas, moving between databases, and master keys.
//!
//! `release` has a fake guest attest, be claimed (taken by the client) and get its secret.

use std::fs;
use std::process::Command;

use futures_util::future::join_all;
use sealroom_tests::{Guest, Postgres, Run, Verifier, eventually, in_ci_or_soak};
use tonic::Code;

use crate::{get, postgres_settings, serving};

#[tokio::test]
async fn racing_replicas_on_postgresql_grant_each_claim_once_and_keep_one_log() {
    let postgres = Postgres::start();
    let (verifier, first, owner) = serving(&postgres_settings(&postgres)).await;
    let replica = Verifier::configured(&postgres_settings(&postgres));
    fs::copy(verifier.path("master.key"), replica.path("master.key")).unwrap();
    let sides = [(&first, owner), (&replica.serve(), replica.issue("user", "client"))];
    let links =
        join_all(sides.iter().map(async |(server, caller)| {
            caller.connect(server.address("clients")).await.unwrap()
        }))
        .await;

    let race = async |round: usize| {
        let guest = Guest::new(&sides[0].1.anchor);
        let enrolments =
            join_all(sides.iter().map(|(server, _)| guest.enrol(server.address("guests")))).await;
        let claims = join_all(
            [round % 2, 1 - round % 2]
                .map(async |side| (side, sides[side].1.claim(&links[side], &guest).await)),
        )
        .await;
        let ([(winner, Ok(receipt)), (loser, Err(status))]
        | [(loser, Err(status)), (winner, Ok(receipt))]) = &claims[..]
        else {
            unreachable!("{claims:?}")
        };
        assert_eq!(status.code(), Code::AlreadyExists);
        let at_the_other_replica = enrolments[*loser].as_ref().unwrap();
        Guest::admit(at_the_other_replica, &sides[*loser].1).await.unwrap_err();
        Guest::admit(at_the_other_replica, &sides[*winner].1).await.unwrap();
        fs::write(verifier.path(&format!("receipt{round}")), receipt).unwrap();
        *winner
    };
    let rounds = in_ci_or_soak(24, 1000);
    let mut wins = [0; 2];
    for start in (0..rounds).step_by(8) {
        join_all((start..start + 8).map(&race))
            .await
            .into_iter()
            .for_each(|winner| wins[winner] += 1);
    }
    eprintln!("claims won at each replica: {wins:?}");

    let receipts: Vec<_> =
        (0..rounds).map(|round| format!("--checkpoint=receipt{round}")).collect();
    let rows = verifier.audit(&receipts.iter().map(String::as_str).collect::<Vec<_>>());
    let count = |event| rows.iter().filter(|row| row["event"] == event).count();
    assert_eq!(
        ["enrolled", "renewed", "claimed", "admitted", "denied"].map(count),
        [rounds, rounds, rounds, rounds, 2 * rounds]
    );
    replica.act_as("user", sides[1].0);
    assert_eq!(
        verifier.run(&["audit", "checkpoint"]).ok(),
        replica.run(&["audit", "checkpoint"]).ok()
    );
}

#[tokio::test]
async fn a_backup_moves_a_domain_to_postgresql_which_may_crash_under_it() {
    let (old, server, owner) = serving("").await;
    let (guest, _) = owner.release(&server).await.unwrap();
    old.run(&["verifier", "backup", "--out", "backup"]).ok();
    let mut postgres = Postgres::start();
    let new = Verifier::configured(&postgres_settings(&postgres));
    let backup = old.path("backup");
    let restore = ["verifier", "restore", backup.to_str().unwrap()];
    new.run(&restore).fails("takes the backup's master key");
    fs::copy(old.path("master.key"), new.path("master.key")).unwrap();
    new.run(&restore).ok();

    let server = new.serve();
    assert!(get(&server, "/metrics").contains("sealroom_verifier_held 1"));
    assert_eq!(
        guest.enrol(server.address("guests")).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    assert!(owner.release(&server).await.err().unwrap().message().contains("before a restore"));
    new.issue("rescuer", "administrator");
    new.act_as("rescuer", &server);
    new.run(&["restore", "confirm"]).ok();
    owner.release(&server).await.unwrap();

    let health = |status| {
        eventually("health follows the database", || {
            get(&server, "/healthz").contains(status).then_some(())
        })
    };
    postgres.crash(|| health("503"));
    health("200");
    owner.release(&server).await.unwrap();
    assert_eq!(new.audit(&["--secret", "key", "--client", "owner"]).len(), 4);
}

#[tokio::test]
async fn postgresql_is_reached_over_verified_tls_with_a_password() {
    let mut postgres = Postgres::start();
    let verifier = Verifier::configured("");
    let data = postgres.data();
    let script = "for name in server other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout $name.key -out $name.crt; done
        chown --reference=. server.* && echo 'ssl = on' >>postgresql.conf
        psql \"$0\" -c \"ALTER ROLE sealroom PASSWORD 'pass word'\" && echo 'hostssl all all all scram-sha-256' >pg_hba.conf";
    Run::start(
        Command::new("sh").args(["-ec", script, &postgres.connection()]).current_dir(&data),
        b"",
    )
    .finish()
    .ok();
    postgres.crash(|| {});
    let configure = |ca: &str, password: &str| {
        fs::write(verifier.path("password"), password).unwrap();
        verifier.configure(&format!(
            "{}\ndatabase.postgres.password_file = 'password'\ndatabase.postgres.ca = {:?}",
            postgres_settings(&postgres),
            data.join(ca)
        ));
    };
    for (ca, password, cause) in [
        ("other.crt", "pass word", "certificate"),
        ("server.crt", "wrong", "password authentication failed"),
    ] {
        configure(ca, password);
        verifier.run(&["verifier", "init", "--trust-domain", "example.org"]).fails(cause);
    }
    configure("server.crt", "\u{feff}pass word\r\n");
    verifier.init().issue("owner", "administrator");
}

#[tokio::test]
async fn the_master_key_moves_into_a_token() {
    let (verifier, server, owner) = serving("").await;
    drop(server);
    fs::create_dir(verifier.path("tokens")).unwrap();
    fs::write(verifier.path("softhsm2.conf"), "directories.tokendir = tokens\n").unwrap();
    let mut token = Command::new("softhsm2-util");
    token.args([
        "--init-token",
        "--free",
        "--label",
        "sealroom",
        "--pin",
        "right pin",
        "--so-pin",
        "officer",
    ]);
    Run::start(token.current_dir(verifier.path("")).env("SOFTHSM2_CONF", "softhsm2.conf"), b"")
        .finish()
        .ok();
    let configure = |token: &str, key: &str, pin: &str| {
        fs::write(verifier.path("pin"), pin).unwrap();
        verifier.configure(&format!("[master_key.pkcs11]\nmodule = '/usr/lib/softhsm/libsofthsm2.so'\ntoken = '{token}'\nkey = '{key}'\npin_file = 'pin'"));
    };

    for key in ["first", "second"] {
        fs::copy(verifier.path("verifier.toml"), verifier.path("old.toml")).unwrap();
        verifier
            .run(&["verifier", "change-master-key", "--from", "old.toml"])
            .fails("still names the old master key");
        configure("sealroom", key, "right pin\n");
        verifier.run(&["verifier", "change-master-key", "--from", "old.toml"]).ok();
    }
    fs::remove_file(verifier.path("master.key")).unwrap();
    owner.release(&verifier.serve()).await.unwrap();
    for (token, key, pin, cause) in [
        ("absent", "second", "right pin", "no token with that label"),
        ("sealroom", "second", "wrong pin", "PIN is incorrect"),
        ("sealroom", "absent", "right pin", "expected one AES key"),
        ("sealroom", "first", "right pin", "not the master key"),
    ] {
        configure(token, key, pin);
        verifier.run(&["verifier", "serve"]).fails(cause);
    }
}
