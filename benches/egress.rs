//! The egress rules and the proxy, run outside a VM, compared with direct HTTPS on loopback.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

mod support;

use std::process::Command;
use std::time::Instant;

use sealroom_rules::{Labels, Protocol, Rules};
use sealroom_tests::{NativeProxy, Upstream};
use support::{Bench, at_least, at_most, median, status_kib, succeed};

const RULES: usize = 1000;
const REQUESTS: usize = 2000;
const TRANSFER_MIB: usize = 512;

fn seconds(curl: &mut Command, url: &str) -> f64 {
    let start = Instant::now();
    succeed(curl.args(["--fail", "--http1.1", url]));
    start.elapsed().as_secs_f64()
}

fn main() {
    let mut bench = Bench::new();
    let upstream = Upstream::start(Some("localhost"));
    let url = format!("https://localhost:{}", upstream.port);
    let root = upstream.root_file();
    let direct = || {
        let mut curl = Command::new("curl");
        curl.args(["-q", "--noproxy", "*", "--ipv4", "--cacert", &root]);
        curl
    };

    // One request on a connection that is open already.
    let request = median(
        (0..5)
            .map(|_| seconds(&mut direct(), &format!("{url}/[1-{REQUESTS}]")) / REQUESTS as f64)
            .collect(),
    );
    upstream.take_seen();
    for (name, hosts) in [("1,000 hosts", RULES), ("one host", 1)] {
        let rule = |number| {
            format!(
                "{{ host = 'api{}.example.com', methods = ['POST'], paths = ['/v1/thing{number}/*'] }},",
                number % hosts
            )
        };
        let rules = Rules::from_toml(
            format!("version = 1\negress = [{}]", (0..RULES).map(rule).collect::<String>())
                .as_bytes(),
        )
        .unwrap();
        let host = format!("api{}.example.com", (RULES - 1) % hosts);
        let decision = bench.time(name, || {
            let path = "/v1/thing999/items?page=2".parse().unwrap();
            rules
                .egress
                .decide(
                    Protocol::Https,
                    &host.parse().unwrap(),
                    Some(("POST", &path)),
                    &Labels::new(),
                )
                .unwrap()
                .action
        });
        println!("a decision {:.2} µs, a request {:.0} µs", decision * 1e6, request * 1e6);
        at_most(
            &format!("a decision among 1,000 rules for {name} against a request"),
            decision / request,
            0.05,
        );
    }

    let proxy = NativeProxy::start(
        &format!("egress = [{{ host = 'localhost', port = {} }}]", upstream.port),
        &[&upstream],
    );
    let peak_after = |mebibytes| {
        seconds(&mut proxy.curl(), &format!("{url}/zeros?{mebibytes}"));
        status_kib(std::process::id(), "VmHWM")
    };
    let small = peak_after(16);
    let large = peak_after(4096);
    println!("peak {small} KiB after 16 MiB, {large} KiB after 4 GiB");
    at_most("the peak after 4 GiB against that after 16 MiB", large / small, 1.1);
    let transfer = format!("{url}/zeros?{TRANSFER_MIB}");
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..9)
        .map(|_| (seconds(&mut proxy.curl(), &transfer), seconds(&mut direct(), &transfer)))
        .unzip();
    let [ours, theirs] =
        [ours, theirs].map(|times| (TRANSFER_MIB << 20) as f64 / median(times) / 1e6);
    println!("through the proxy {ours:.0} MB/s, direct {theirs:.0} MB/s");
    at_least("the proxy's throughput against a direct connection", ours / theirs, 0.5);
}
