//! Timing with criterion, and comparing ratios with their targets.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod cipher;
pub(crate) mod distance;

use std::hint::black_box;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use sealroom_tests::repository;
use serde_json::{Value, json};

pub(crate) struct Bench(Criterion);

impl Bench {
    pub(crate) fn new() -> Self {
        let criterion = Criterion::default().warm_up_time(Duration::from_secs(1));
        Self(
            criterion
                .measurement_time(Duration::from_secs(3))
                .sample_size(30)
                .configure_from_args(),
        )
    }

    /// The median of criterion's samples, in seconds for one run.
    pub(crate) fn time<T>(&mut self, name: &str, mut work: impl FnMut() -> T) -> f64 {
        let mut samples = Vec::new();
        let mut group = self.0.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat).bench_function("time", |bencher| {
            bencher.iter_custom(|runs| {
                let start = Instant::now();
                (0..runs).for_each(|_| drop(black_box(work())));
                let elapsed = start.elapsed();
                samples.push(elapsed.as_secs_f64() / runs as f64);
                elapsed
            });
        });
        group.finish();
        median(samples)
    }
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

pub(crate) fn at_most(what: &str, measured: f64, target: f64) {
    report(what, measured, "at most", target, measured <= target);
}

pub(crate) fn at_least(what: &str, measured: f64, target: f64) {
    report(what, measured, "at least", target, measured >= target);
}

/// Prints a result, and saves it in `target/bench.json` in place of any earlier one of that name.
fn report(what: &str, measured: f64, bound: &str, target: f64, met: bool) {
    println!(
        "{what}: {measured:.3}, target {bound} {target}: {}",
        if met { "met" } else { "MISSED" }
    );
    let name = format!("{}: {what}", env!("CARGO_CRATE_NAME"));
    let path = repository("target").join("bench.json");
    let mut all: Vec<Value> = std::fs::read(&path)
        .map(|bytes| serde_json::from_slice(&bytes).unwrap())
        .unwrap_or_default();
    all.retain(|earlier| earlier["name"] != name);
    all.push(json!({ "name": name, "measured": measured, "target": target, "met": met }));
    std::fs::write(path, format!("{:#}\n", Value::from(all))).unwrap();
}

/// Runs `command` without output, and demands success.
pub(crate) fn succeed(command: &mut Command) {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

/// The seconds and the peak resident KiB of one successful run, its children included.
pub(crate) fn cost(command: &Command) -> (f64, f64) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%M", "-o"])
        .arg(log.path())
        .arg(command.get_program())
        .args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let start = Instant::now();
    succeed(&mut timed);
    (start.elapsed().as_secs_f64(), std::fs::read_to_string(log).unwrap().trim().parse().unwrap())
}

/// One of the sizes in a process's `status`.
pub(crate) fn status_kib(pid: u32, name: &str) -> f64 {
    size_in(pid, "status", name)
}

/// A process's resident memory, with each shared page divided among the processes that share it.
pub(crate) fn proportional_kib(pid: u32) -> f64 {
    size_in(pid, "smaps_rollup", "Pss")
}

fn size_in(pid: u32, file: &str, name: &str) -> f64 {
    std::fs::read_to_string(format!("/proc/{pid}/{file}"))
        .unwrap()
        .split_whitespace()
        .skip_while(|word| word.strip_suffix(':') != Some(name))
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

/// A real report from a Turin chip, with its certificates.
pub(crate) struct Turin {
    pub(crate) report: PathBuf,
    pub(crate) vcek: PathBuf,
    pub(crate) ask: PathBuf,
    pub(crate) ark: PathBuf,
    pub(crate) facts: Value,
}

impl Turin {
    pub(crate) fn load() -> Self {
        let evidence = |path: &str| repository(&format!("../shared/evidence/{path}"));
        let facts = std::fs::read(evidence("reports/turin-v5-aci/case.json")).unwrap();
        Self {
            report: evidence("reports/turin-v5-aci/report.bin"),
            vcek: evidence("reports/turin-v5-aci/vcek.der"),
            ask: evidence("roots/turin/ask.der"),
            ark: evidence("roots/turin/ark.der"),
            facts: serde_json::from_slice(&facts).unwrap(),
        }
    }

    pub(crate) fn fact(&self, name: &str) -> &str {
        self.facts[name].as_str().unwrap()
    }

    /// A policy that accepts the report, with every default check but for a CRL, which the sample lacks.
    pub(crate) fn policy(&self) -> String {
        let line = |key| format!("{key} = {:?}\n", self.fact(key));
        format!(
            "version = 1\n[platform]\ncrl = \"if-supplied\"\n[guest]\n{}",
            ["measurement", "host_data", "report_data"].map(line).concat()
        )
    }
}
