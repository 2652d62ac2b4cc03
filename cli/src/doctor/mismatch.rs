//! Predicting a launch digest, and finding the input that explains a different one.

use std::path::Path;

use sealroom_image::{Backend, Image, Launch};
use sealroom_ovmf::{BringUp, CPU_TYPES, CpuSignature, Machine, Vmm};
use sealroom_util::Measurement;

const MAX_VCPUS: u32 = 64;
/// The CPU signature that KVM leaves in RDX if nobody sets it, and zero.
const PLAIN_SIGNATURES: [u32; 2] = [0x600, 0];

pub(super) struct Prediction {
    pub(super) digest: Measurement,
    vcpus: u32,
    source: Source,
}

enum Source {
    /// The guest boots from the image's own measured pages.
    Pages(Box<Launch>),
    /// The guest boots OVMF, as on the `snp-ovmf` backend, which only serves to test ("bring up") a
    /// new machine.
    Firmware(Box<sealroom_ovmf::Launch>),
}

impl Prediction {
    pub(super) fn new(
        image: &Image,
        backend: Backend,
        ovmf: &Path,
        vcpus: u32,
    ) -> anyhow::Result<Self> {
        let pages = image.launch(backend.platform(), vcpus)?;
        if backend != Backend::SnpOvmf {
            return Ok(Self {
                digest: pages.measurement(),
                vcpus,
                source: Source::Pages(pages.into()),
            });
        }
        let launch = BringUp::new(ovmf, image)?.launch;
        Ok(Self {
            digest: launch.measurement(BringUp::machine(vcpus))?,
            vcpus,
            source: Source::Firmware(launch.into()),
        })
    }

    pub(super) fn explain(&self, reported: Measurement) -> String {
        let cause = match &self.source {
            Source::Pages(launch) => of_pages(launch, reported),
            Source::Firmware(launch) => {
                let ours = BringUp::machine(self.vcpus);
                launch.explain(ours, reported).map(|Machine { vmm, vcpus, features }| match vmm {
                    _ if vcpus != ours.vcpus => vcpu_count(vcpus),
                    _ if features != ours.features => vmsa_features(features),
                    Vmm::Qemu(CpuSignature(it)) => cpu_signature(it),
                    other => format!("the vCPUs of {other:?}"),
                })
            }
        };
        cause.map_or(
            "No other vCPU count, CPU signature or VMSA feature gives the reported digest."
                .to_owned(),
            |cause| format!("The reported digest is that of {cause}."),
        )
    }
}

fn of_pages(launch: &Launch, reported: Measurement) -> Option<String> {
    let signatures = CPU_TYPES.map(|(_, CpuSignature(it))| it).into_iter().chain(PLAIN_SIGNATURES);
    let counts = (1..=MAX_VCPUS)
        .map(|count| (launch.measurement_with_vcpus(count, None), vcpu_count(count)));
    let signatures = signatures
        .map(|it| (launch.measurement_with_vcpus(launch.vcpus(), Some(it)), cpu_signature(it)));
    let features = (1..u64::BITS)
        .map(|bit| 1 | 1 << bit)
        .map(|it| (launch.measurement_with_features(it), vmsa_features(it)));
    counts
        .chain(signatures)
        .chain(features)
        .find(|(digest, _)| *digest == reported)
        .map(|(_, cause)| cause)
}

fn vcpu_count(count: u32) -> String {
    format!("{count} vCPUs")
}

fn cpu_signature(signature: u32) -> String {
    format!("the CPU signature {signature:#x}")
}

fn vmsa_features(features: u64) -> String {
    let hint =
        if features == 0x21 { ", which is debug swap: load kvm_amd with debug_swap=0" } else { "" };
    format!("the VMSA features {features:#x}{hint}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_likely_input_is_named() {
        let image = Image::open(&sealroom_tests::built("images/default")).unwrap();
        let launch = image.launch(Backend::Snp.platform(), 2).unwrap();
        let own = Prediction::new(&image, Backend::Snp, "".as_ref(), 2).unwrap();
        let firmware = sealroom_tests::third_party::debian("usr/share/ovmf/OVMF.amdsev.fd");
        let bring_up = Prediction::new(&image, Backend::SnpOvmf, &firmware, 2).unwrap();
        let under_ovmf =
            |machine| BringUp::new(&firmware, &image).unwrap().launch.measurement(machine).unwrap();
        for (prediction, reported, cause) in [
            (&own, launch.measurement_with_vcpus(3, None), "of 3 vCPUs"),
            (&own, launch.measurement_with_vcpus(2, Some(0xa0_0f11)), "signature 0xa00f11"),
            (&own, launch.measurement_with_features(0x21), "debug swap"),
            (&own, bring_up.digest, "No other"),
            (&bring_up, under_ovmf(BringUp::machine(8)), "of 8 vCPUs"),
            (
                &bring_up,
                under_ovmf(Machine { features: 0x21, ..BringUp::machine(2) }),
                "debug swap",
            ),
        ] {
            let explanation = prediction.explain(reported);
            assert!(explanation.contains(cause), "{explanation}");
        }
    }
}
