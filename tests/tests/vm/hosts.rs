//! Tenants (trust domains) that share one host, and a client with several hosts.

use std::fs;

use rustix::process::Signal;
use sealroom_identity::{Credentials, tls};
use sealroom_proto::v1::host_client::HostClient;
use sealroom_proto::v1::{Chunk, StopRequest};
use sealroom_tests::{Stack, eventually, signal};
use tonic::Code;

fn read(stack: &Stack, name: &str) -> String {
    fs::read_to_string(stack.state().join(name)).unwrap()
}

/// The keys of `[host]` in a stack's `client.toml`.
fn host_of(stack: &Stack) -> String {
    read(stack, "client.toml")
        .split("[host]\n")
        .nth(1)
        .unwrap()
        .split("\n[")
        .next()
        .unwrap()
        .to_owned()
}

/// What hostd answers a client of `tenant` that asks it to stop, and to connect to, a sandbox.
#[tokio::main]
async fn intrude(host: &Stack, tenant: &Stack, id: &str) -> [Code; 2] {
    let ready: serde_json::Value = read(host, "hostd/hostd.json").parse().unwrap();
    let own = Credentials::load(&tenant.state().join("owner.pem")).unwrap();
    let key = ready["key"].as_str().unwrap().parse().unwrap();
    let socket = tokio::net::TcpStream::connect(ready["address"].as_str().unwrap()).await.unwrap();
    let connector =
        tokio_rustls::TlsConnector::from(tls::grpc_client(&own, tls::Server::Pinned(key)).unwrap());
    let mut host = HostClient::new(
        sealroom_rpc::Transport::new(
            connector.connect(tls::unnamed_server(), socket).await.unwrap(),
        )
        .await
        .unwrap(),
    );
    let mut relay = tonic::Request::new(tokio_stream::empty::<Chunk>());
    relay.metadata_mut().insert("sandbox-id", id.parse().unwrap());
    [
        host.stop(StopRequest {
            sandbox_id: id.to_owned(),
            of_any_client: true,
            in_background: false,
        })
        .await
        .unwrap_err()
        .code(),
        host.relay(relay).await.unwrap_err().code(),
    ]
}

#[test]
fn tenants_are_kept_apart_and_a_client_moves_on_from_a_host_that_is_full_draining_or_down() {
    let (one, id) = &crate::working();
    // A second trust domain, on the same simulated chip. It has a host of its own, and shares the first's.
    let two = Stack::on_the_chip_of(one, "second.test");
    let verifier: serde_json::Value = read(&two, "verifier.json").parse().unwrap();
    let tenant = format!(
        "[[tenant]]\nname = 'second'\ntrust = '{}'\nverifier = {}\nmax_vms = 1\n",
        two.path("state/trust.pem"),
        verifier["guests"]
    );
    let shared = one
        .restart_hostd(Signal::TERM, |config| format!("max_memory_mib = 1024\n{config}{tenant}"));
    assert_eq!(one.sh(id, "cat /run/secrets/key").ok(), "value", "it outlived the restart");
    let config = read(&two, "client.toml")
        .replace("[host]\n", &format!("[[host]]\n{}\n[[host]]\n", host_of(one)));
    fs::write(two.state().join("client.toml"), config).unwrap();
    two.workload("work", "second");

    let other = &two.create("work").ok();
    let held = || [one, &two].map(|host| host.host_metric("vms", "held"));
    assert_eq!(held(), [2.0, 0.0]);
    for (tenant, foreign) in [(one, other), (&two, id)] {
        assert_eq!(intrude(one, tenant, foreign), [Code::NotFound; 2]);
        assert!(!tenant.run(&["sandbox", "list"]).ok().contains(foreign));
        tenant.sandbox("kill", foreign, &[]).fails("there is no sandbox");
    }
    one.create("work").fails("this host is full: 1024 of 1024 MiB of memory");

    let own_config = two.path("state/hostd/hostd.toml");
    two.run(&["hostd", "drain", "--config", &own_config, "--wait"]).ok();
    assert!(
        two.create("work").fails("this tenant's quota is full: 1 of 1 VMs").contains("is draining")
    );
    two.run(&["hostd", "resume", "--config", &own_config]).ok();
    let third = &two.create("work").ok();
    assert_eq!(held(), [2.0, 1.0]);
    assert_eq!([other, third].map(|id| two.sh(id, "cat /run/secrets/key").ok()), ["second"; 2]);

    two.sandbox("kill", other, &[]).ok();
    for meter in ["cpu_seconds_total", "memory_mib_seconds_total"] {
        assert!(
            ["\"second\"", "simulated.sealroom.test"]
                .iter()
                .all(|tenant| one.host_metric(meter, tenant) > 0.0),
            "{meter}"
        );
    }
    signal(shared.pid(), Signal::TERM);
    shared.finish().ok();
    assert!(read(one, "hostd/usage.json").contains("\"second\""));
    two.sandbox("kill", third, &[]).ok();
    two.run(&["run", "--workload", "work", "--", "true"]).ok();
    one.dev("down").ok();
    eventually("no VM is left", || one.processes("").is_empty().then_some(()));
}
