//! The auditor's commands.
//!
//! A *witness* cosigns the log's checkpoints, and refuses a log that was cut or rewritten. `release` has a fake
//! guest attest, be claimed (taken by the client) and get its secret.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealroom_tests::Run;
use serde_json::{Value, json};

use crate::serving;

const STRICT: &str = "version = 1\r\n[platform]\r\nproduct = 'Milan'";

#[tokio::test]
async fn an_export_is_checked_offline_and_each_verdict_has_its_exit_code() {
    let (verifier, server, owner) = serving("").await;
    let (guest, receipt) = owner.release(&server).await.unwrap();
    verifier.issue("auditor", "auditor");
    verifier.act_as("auditor", &server);
    verifier.run(&["audit", "export", "--out", "early"]).ok();
    verifier.run(&["audit", "witness", "--state", "w"]).ok();
    owner.release(&server).await.unwrap();
    let cosigned = verifier.run(&["audit", "witness", "--state", "w", "--json"]).json();
    verifier.run(&["audit", "export", "--out", "log"]).ok();
    let receipts = verifier
        .run(&["audit", "receipts", &guest.id().to_string(), "--out", "r", "--json"])
        .json();
    drop(server);
    fs::remove_file(verifier.path("client.toml")).unwrap();

    let log = fs::read_to_string(verifier.path("log")).unwrap();
    for (name, text) in [
        ("strict.toml", STRICT),
        ("receipt", &receipt),
        ("changed", &log.replacen("\"owner\"", "\"other\"", 1)),
        ("newer", &log.replacen(":1,", ":2,", 1)),
    ] {
        fs::write(verifier.path(name), text).unwrap();
    }
    let verify = |arguments: &[&str]| {
        verifier.run(&[&["audit", "verify", "--trust", "trust.pem"], arguments].concat())
    };
    let key = cosigned["witness_key"].as_str().unwrap();
    for (arguments, code, expected) in [
        (&["log"][..], 0, "Completeness was not checked"),
        (&["log"], 0, "AMD's signature proves nothing: the evidence is simulated"),
        (&["log", "--checkpoint", "early", "--checkpoint", "receipt"], 0, "The first 8 records"),
        (
            &["log", "--checkpoint", "w/checkpoint", "--witness", key],
            0,
            "cosigned the first 11 records",
        ),
        (&[receipts["files"][1].as_str().unwrap()], 0, "is \"admitted\""),
        (
            &["log", "--policy", "strict.toml"],
            1,
            &*format!("key v1 to {} fails product", guest.id()),
        ),
        (&["absent"], 2, "absent: No such file"),
        (&["trust.pem"], 2, "expected an audit export"),
        (&["receipt", "--policy", "strict.toml"], 2, "checked alone"),
        (&["changed"], 3, "changed or reordered"),
        (&["early", "--checkpoint", "log"], 3, "the log was cut"),
        (&["log", "--checkpoint", "early", "--witness", key], 3, "has not cosigned"),
        (&["newer"], 4, "a newer sealroom"),
    ] {
        let outcome = verify(arguments);
        let text = String::from_utf8(outcome.stdout).unwrap() + &outcome.stderr;
        assert!(outcome.code == Some(code) && text.contains(expected), "{arguments:?}: {text}");
    }
    let verdict =
        |file| serde_json::from_slice::<Value>(&verify(&[file, "--json"]).stdout).unwrap();
    assert_eq!(
        ["log", "changed", "newer"]
            .map(|file| json!([verdict(file)["genuine"], verdict(file)["simulated"]])),
        [json!([true, true]), json!([false, true]), json!([null, true])]
    );
    Run::start(
        &mut verifier.command(&["audit", "verify", "-", "--trust", "trust.pem"]),
        log.as_bytes(),
    )
    .finish()
    .ok();
    verifier
        .run(&["audit", "query", "changed", "--trust", "trust.pem"])
        .fails("changed or reordered");

    // The service's own proof, in another implementation.
    let (head, note) = receipt.split_once("\n\n").unwrap();
    let lines = head.lines().collect::<Vec<_>>();
    let theirs = tlog_tiles::Checkpoint::from_bytes(
        note.split_inclusive('\n').take(3).collect::<String>().as_bytes(),
    )
    .unwrap();
    let leaf = tlog_tiles::record_hash(&BASE64_STANDARD.decode(&lines[1][6..]).unwrap());
    let proof = lines[3..].iter().map(|line| tlog_tiles::Hash::parse_hash(line).unwrap());
    tlog_tiles::check_record(
        &proof.collect(),
        theirs.size(),
        *theirs.hash(),
        lines[2][6..].parse().unwrap(),
        leaf,
    )
    .unwrap();
}

#[tokio::test]
async fn a_witness_refuses_a_log_that_was_rolled_back() {
    let (verifier, server, owner) = serving("").await;
    drop(server);
    let copy = |from: &str, to: &str| {
        ["", "-wal"].map(|part| {
            fs::copy(verifier.path(&format!("{from}{part}")), verifier.path(&format!("{to}{part}")))
                .unwrap()
        })
    };
    copy("verifier.db", "old.db");
    let witness = async |releases| {
        let server = verifier.serve();
        verifier.act_as("owner", &server);
        for _ in 0..releases {
            owner.release(&server).await.unwrap();
        }
        verifier.run(&["audit", "witness", "--state", "w"])
    };
    let cosigned = witness(1).await.ok();
    verifier.configure("database.sqlite.path = 'old.db'");
    for (releases, cause) in [(0, "was cut"), (2, "has forked")] {
        let outcome = witness(releases).await;
        assert_eq!(outcome.code, Some(3));
        outcome.fails(cause);
    }
    assert_eq!(fs::read_to_string(verifier.path("w/checkpoint")).unwrap().trim_end(), cosigned);
    fs::remove_file(verifier.path("w/checkpoint")).unwrap();
    witness(0).await.fails("No such file");
}

#[tokio::test]
async fn queries_and_policy_trials_find_what_they_are_asked_for() {
    let (verifier, server, owner) = serving("").await;
    let (guest, _) = verifier.issue("user", "client").release(&server).await.unwrap();
    owner.release(&server).await.unwrap();
    fs::write(verifier.path("strict.toml"), STRICT).unwrap();
    let today = verifier.audit(&[]).last().unwrap()["at"].as_str().unwrap()[..10].to_owned();
    for (filter, expected) in [
        (&["--secret", "key"][..], "secret_stored admitted admitted"),
        (&["--secret", "key", "--client", "user", "--until", &today], "admitted"),
        (&["--workload", "job", "--client", "user"], "claimed admitted"),
        (
            &["--sandbox", &guest.id().to_string(), "--policy", "strict.toml", "--refused"],
            "enrolled admitted",
        ),
        (&["--workload", "other"], ""),
        (&["--since", "2200-01-01"], ""),
        (&["--until", "2000-01-01T00:00:00+01:00"], ""),
    ] {
        let rows = verifier.audit(filter);
        assert_eq!(
            rows.iter().map(|row| row["event"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
            expected,
            "{filter:?}"
        );
    }
    let table = verifier
        .run(&["audit", "query", "log", "--format", "csv", "--client", "user", "--secret", "key"])
        .ok();
    let row = csv::Reader::from_reader(table.as_bytes()).into_records().next().unwrap().unwrap();
    assert_eq!([&row[2], &row[6], &row[7], &row[8]], ["true", "user", "key v1", &"01".repeat(48)]);

    let trial = verifier.run(&["policy", "try", "--workload", "job", "strict.toml"]);
    let text = String::from_utf8(trial.stdout).unwrap();
    assert!(
        trial.code == Some(1)
            && text.contains("2 of 2")
            && text.contains(&format!("{} (user)\n  product: expected Milan", guest.id())),
        "{text}"
    );
    verifier.run(&["workload", "update", "job", "--policy", "strict.toml"]).ok();
    fs::write(
        verifier.path("first.toml"),
        verifier.run(&["policy", "show", "--workload", "job", "--version", "1"]).ok(),
    )
    .unwrap();
    assert!(
        verifier.run(&["policy", "try", "--workload", "job", "first.toml"]).ok().contains("0 of 2")
    );
    assert_eq!(
        verifier.run(&["policy", "history", "--workload", "job", "--json"]).json()[0]["version"],
        2
    );
}
