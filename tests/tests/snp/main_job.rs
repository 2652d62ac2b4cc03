//! The main use cases from end to end, on a software model of each AMD processor generation (`Product`).

use std::fs;

use sealroom_fake_amd::Product;
use sealroom_image::{Image, Platform};
use sealroom_tests::snp::{SnpStack, for_the_model, modelled_digest};
use sealroom_tests::{Stack, Upstream, built, in_ci_or_soak};

use crate::default_image;

#[test]
fn the_image_under_test_differs_from_the_snp_variant_in_one_word() {
    let image = Image::open(&default_image()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let derived = image.derive(&folder.path().join("image"), for_the_model).unwrap();
    derived.verify_files().unwrap();
    assert!(
        image
            .files()
            .zip(derived.files())
            .all(|(old, new)| old == new || old.0.starts_with("snp-"))
    );
    for vcpus in image.vcpu_counts(Platform::Snp) {
        let [real, tested] = [&image, &derived].map(|it| it.launch(Platform::Snp, vcpus).unwrap());
        let [old, new] = [&real, &tested].map(|it| it.command_line());
        let changed = old.split(' ').zip(new.split(' ')).filter(|(old, new)| old != new);
        assert_eq!(
            Vec::from_iter(changed),
            [("sealroom.platform=snp", "sealroom.platform=snp-ovmf")]
        );
        assert_eq!(old.split(' ').count(), new.split(' ').count());
        assert_ne!(tested.measurement(), real.measurement());
        assert_eq!(tested.with_command_line(&old).unwrap().measurement(), real.measurement());
    }
}

fn main_job(product: Product, vcpus: u32) {
    let Some(stack) = SnpStack::up(product) else { return };
    let api = Upstream::start(Some("localhost"));
    let destination = format!("localhost:{}", api.port);
    let cpus = vcpus.to_string();
    let flags = [
        "--allow-egress",
        &destination,
        "--upstream-ca",
        &api.root_file(),
        "--allow-peer",
        "work",
        "--peer-port",
        "8000",
    ];
    stack.create_workload("work", &default_image(), &flags);
    stack.pipe(b"readable", &["secret", "put", "key", "--workload", "work"]).ok();
    stack
        .pipe(
            b"sk-brokered",
            &["secret", "put", "token", "--workload", "work", "--broker-for", &destination],
        )
        .ok();
    let create = |flags: &[&str]| {
        stack
            .run(&[&["sandbox", "create", "--workload", "work", "--cpus", &cpus], flags].concat())
            .ok()
    };

    let id = &create(&["--disk", "64M"]);
    assert_eq!(stack.sh(id, "cat /run/secrets/key").ok(), "readable");
    assert_eq!(
        stack.sh(id, "cat /sys/devices/system/cpu/sev/vmpl; nproc").ok(),
        format!("0\n{cpus}")
    );
    let shown = stack.sandbox("show", id, &["--json"]).json();
    let digest = modelled_digest(&Image::open(&default_image()).unwrap(), vcpus);
    assert_eq!(
        (&shown["measurement"], &shown["simulated"]),
        (&digest.to_string().into(), &true.into())
    );
    let identity =
        stack.sh(id, "curl -sS --unix-socket /run/sealroom/identity http://it/v1/identity").json();
    assert_eq!(
        identity["credential"]["credentialSubject"]["platform"]["product"],
        format!("{product:?}")
    );

    let disk = r#"sum=$(head -c 4M /dev/urandom | tee a | cksum); sync
        test "$(dd if=a iflag=direct bs=1M | cksum)" = "$sum" && stat -f -c %T ."#;
    assert_eq!(stack.sh(id, disk).ok(), "ext2/ext3");

    let request =
        format!(r#"curl -sS -H "Authorization: $(cat /run/secrets/token)" https://{destination}/"#);
    assert_eq!(stack.sh(id, &request).ok(), "served");
    assert_eq!(api.take_seen()[0].headers["authorization"], "sk-brokered");

    let peer = &create(&[]);
    let server = stack.start(&[
        "sandbox",
        "exec",
        peer,
        "--",
        "python3",
        "-c",
        include_str!("../vm/echo.py"),
    ]);
    server.await_output();
    let headers =
        stack.sh(id, &format!("curl -sS http://{peer}.sandbox.internal:8000/headers")).ok();
    assert!(headers.contains(&digest.to_string()), "{headers}");
    for id in [id, peer] {
        stack.sandbox("kill", id, &[]).ok();
    }

    locked_job(&stack, &cpus);
    let log = fs::read_to_string(stack.path("state/hostd/hostd.log")).unwrap();
    assert!(!log.contains("snp-model: the"), "{log}");
    let correction = "the firmware corrected CPUID 0x80000021.0 ECX from 0x6 to 0x0";
    assert_eq!(log.contains(correction), product == Product::Turin, "{log}");
}

fn locked_job(stack: &SnpStack, cpus: &str) {
    stack.create_workload("study", &built("images/example-job"), &["--locked"]);
    let [input, out, receipt, trust] =
        ["in", "out", "out/receipt.cose", "state/trust.pem"].map(|name| stack.path(name));
    fs::create_dir(&input).unwrap();
    fs::write(stack.path("in/ages.csv"), "age\n30\n50\n").unwrap();
    stack
        .run(&[
            "job",
            "run",
            "--workload",
            "study",
            "--cpus",
            cpus,
            "--input",
            &input,
            "--out",
            &out,
        ])
        .ok();
    assert!(fs::read_to_string(stack.path("out/summary.json")).unwrap().contains("40.0"));
    let verdict = stack
        .run(&[
            "receipt", "verify", &receipt, "--trust", &trust, "--input", &input, "--output", &out,
        ])
        .ok();
    assert!(verdict.contains("simulated") && verdict.contains(", locked"), "{verdict}");
}

#[test]
fn on_turin_with_two_vcpus() {
    main_job(Product::Turin, 2);
}

macro_rules! the_other_machines {
    ($($name:ident: $product:ident, $vcpus:literal;)*) => {$(
        #[test]
        #[ignore = "`make test-snp` and `make soak` run it"]
        fn $name() {
            main_job(Product::$product, $vcpus);
        }
    )*};
}

the_other_machines! {
    on_milan_with_one_vcpu: Milan, 1;
    on_milan_with_two_vcpus: Milan, 2;
    on_genoa_with_one_vcpu: Genoa, 1;
    on_genoa_with_two_vcpus: Genoa, 2;
    on_turin_with_one_vcpu: Turin, 1;
}

#[test]
fn the_verifier_appraises_the_digest_that_the_firmware_measured() {
    let Some(stack) = SnpStack::up(Product::Genoa) else { return };
    let image = Image::open(&default_image()).unwrap();
    stack.workload("work", "value");
    stack.pin("work", &image, image.measurements(Platform::Snp).unwrap());
    let message = stack.create("work").fails("the verifier refused the guest's simulated evidence");
    assert!(message.contains(&format!("actual    {}", modelled_digest(&image, 1))), "{message}");
}

#[test]
fn the_smallest_guest_has_the_same_memory_as_in_simulation_and_takes_its_largest_disk() {
    let Some(modelled) = SnpStack::up(Product::Milan) else { return };
    modelled.create_workload("work", &default_image(), &[]);
    let simulated = Stack::up();
    simulated.workload("work", "value");
    let load = format!(
        "for n in 1 2 3 4; do dd if=/dev/zero of=$n bs=1M count={} conv=fsync & done 2>/dev/null; wait
        cat 1 2 3 4 | wc -c; awk '/MemTotal/ {{ print $2 }}' /proc/meminfo",
        in_ci_or_soak(2, 64)
    );
    let [snp_kib, simulated_kib] = [&*modelled, &simulated].map(|stack| {
        let run = [
            "run",
            "--workload",
            "work",
            "--memory",
            "256M",
            "--disk",
            "8G",
            "--",
            "sh",
            "-c",
            &load,
        ];
        let output = stack.run(&run).ok();
        let (bytes, kib) = output.split_once('\n').unwrap();
        assert_eq!(bytes.parse(), Ok(in_ci_or_soak(8 << 20, 256 << 20)));
        kib.parse::<u32>().unwrap()
    });
    assert!(snp_kib.abs_diff(simulated_kib) < 2048, "{snp_kib} and {simulated_kib} KiB");
}
