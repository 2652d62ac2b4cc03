//! `sealroom certs`, and `verify` with a key service, against a loopback one.
#![cfg(test)]

use std::fs;
use std::process::{Command, Output};
use std::time::Duration;

use sealroom_fake_amd::{Blueprint, Factory, Guest, Model, Product};
use sealroom_fake_kds::{FakeKds, Reply, crl_path, numbered_crl, vcek_path};
use sealroom_util::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

const POLICY: &str = "version = 1
[guest]
measurement = 'skip'
host_data = 'skip'
report_data = 'skip'
[platform]
crl = 'required'
";

/// Two reports of one Turin chip, `10.bin` and `11.bin`, that differ only in the patch level of
/// their FMC (Turin's first mutable code).
struct Site {
    folder: TempDir,
    kds: FakeKds,
    /// Stands in for a proxy, which no request for a loopback address may reach.
    proxy: FakeKds,
    models: [Model; 2],
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let kds = FakeKds::start().unwrap();
        let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
        let factory = Factory::generate().unwrap();
        let now = Timestamp::now();
        let crl = numbered_crl(7, now, now.plus(Duration::from_secs(86_400)), &[]);
        let models = [10, 11].map(|fmc| {
            let mut model = Model { product: Product::Turin, ..Model::default() };
            model.tcb.fmc = fmc;
            let blueprint = Blueprint::new(model.clone());
            let chip = factory.build(&blueprint).unwrap();
            kds.publish(&model, &chip);
            kds.serve(&crl_path(&model), Reply::Body(factory.crl(&blueprint, &crl).unwrap()));
            write(&format!("{fmc}.bin"), &chip.sign(&Guest::default()));
            write(&format!("{fmc}.der"), chip.leaf_der());
            write("ask.der", chip.intermediate_der());
            write("ark.der", chip.root_der());
            model
        });
        write("policy.toml", POLICY.as_bytes());
        Self { folder, kds, proxy: FakeKds::start().unwrap(), models }
    }

    #[track_caller]
    fn run(&self, cache: &str, arguments: &str, status: i32) -> Output {
        let output = Command::new(env!("CARGO_BIN_EXE_sealroom"))
            .current_dir(&self.folder)
            .env_clear()
            .env("SEALROOM_CACHE", cache)
            .env("SEALROOM_KDS_URL", self.kds.url())
            .env("ALL_PROXY", self.proxy.url())
            .args(arguments.split_whitespace())
            .args(["--trust", "ark.der"])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {output:?}");
        assert!(self.proxy.requests().is_empty());
        output
    }

    #[track_caller]
    fn fails(&self, cache: &str, arguments: &str, status: i32, cause: &str) {
        let said = String::from_utf8(self.run(cache, arguments, status).stderr).unwrap();
        assert!(said.contains(cause), "{said}");
    }

    /// Each item of a `certs` command's JSON, as `outcome kind`.
    #[track_caller]
    fn items(&self, cache: &str, arguments: &str, status: i32) -> Vec<String> {
        let output = self.run(cache, &format!("certs {arguments} --json"), status);
        let json: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(json["simulated"], true);
        let words =
            |item: &Value| ["outcome", "kind"].map(|key| item[key].as_str().unwrap()).join(" ");
        json["items"].as_array().unwrap().iter().map(words).collect()
    }
}

#[test]
fn verify_fetches_a_vcek_for_each_fmc_level_and_then_needs_no_service() {
    let site = Site::new();
    site.fails("cache", "verify 10.bin --offline", 4, "is not in the cache");
    assert!(site.kds.requests().is_empty());
    for option in ["", "--offline"] {
        for report in ["10.bin", "11.bin"] {
            site.run("cache", &format!("verify {report} --policy policy.toml {option}"), 0);
        }
    }
    assert_eq!(site.models.each_ref().map(|model| site.kds.count(&vcek_path(model))), [1, 1]);
}

#[test]
fn a_supplied_chain_needs_the_service_only_for_a_required_crl() {
    let site = Site::new();
    let verify = "verify 10.bin --cert 10.der --cert ask.der";
    site.run("cache", verify, 1);
    assert!(site.kds.requests().is_empty() && !site.folder.path().join("cache").exists());
    site.run("cache", &format!("{verify} --policy policy.toml"), 0);
    assert_eq!(site.kds.requests(), [crl_path(&site.models[0])]);
}

#[test]
fn a_failed_fetch_cannot_decide_and_says_why() {
    let site = Site::new();
    site.kds.serve(&vcek_path(&site.models[0]), Reply::Status(500, String::new()));
    site.fails("cache", "verify 10.bin", 4, "HTTP 500");
    site.fails("cache", "certs fetch 10.bin", 1, "10.bin: could not get the VCEK");
    assert_eq!(site.items("cache", "fetch 10.bin 11.bin", 1), ["cached vcek", "cached crl"]);
}

#[test]
fn fetch_export_and_import_serve_a_site_without_a_network() {
    let site = Site::new();
    site.fails("near", "certs export --out bundle.pem", 1, "the cache is empty");
    let fetched = site.items("near", "fetch 10.bin 11.bin 10.bin", 0);
    assert_eq!(fetched, ["cached vcek", "cached vcek", "cached crl"]);
    assert_eq!(site.items("near", "export --out bundle.pem", 0).len(), 4);
    let imported = site.items("far", "import bundle.pem", 0);
    assert_eq!(imported, ["imported ask", "imported crl", "imported vcek", "imported vcek"]);
    site.run("far", "verify 11.bin --policy policy.toml --offline", 0);
}

#[test]
fn fetch_without_a_report_asks_for_each_intermediate_and_crl() {
    let site = Site::new();
    assert_eq!(site.items("cache", "fetch", 1), ["cached ask", "cached crl"]);
    assert_eq!(site.kds.count("/vlek/v1/Turin/cert_chain"), 1);
}

#[test]
fn what_does_not_verify_is_named_and_not_cached() {
    let site = Site::new();
    for name in ["10.bin", "10.der"] {
        let mut bytes = fs::read(site.folder.path().join(name)).unwrap();
        let index = if name == "10.bin" { 0x90 } else { bytes.len() - 1 };
        bytes[index] ^= 1;
        fs::write(site.folder.path().join(name), bytes).unwrap();
    }
    site.fails("cache", "certs import ask.der 10.der", 1, "10.der, item 1");
    site.fails("cache", "certs import ark.der", 1, "never cached");
    site.fails("cache", "certs export --out bundle.pem", 1, "the cache is empty");
    site.fails("cache", "certs fetch 10.bin", 1, "did not sign it");
}

#[test]
fn an_unreadable_crl_is_not_taken_for_none() {
    let site = Site::new();
    site.run("cache", "verify 10.bin", 1);
    let mut folders = vec![site.folder.path().join("cache")];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.ends_with("crl.der") {
                fs::write(path, "cut short").unwrap();
            }
        }
    }
    site.fails("cache", "verify 10.bin --offline", 2, "crl.der");
}
