//! A stack (a local verifier and hostd) whose guests take the SEV-SNP code path: the real VMM, on
//! `hostd/snp-model`, a software model of an SEV-SNP host ("the model").
//!
//! hostd runs the VMM in place of QEMU, since its `snp` backend needs hardware and a trust domain of AMD's.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::Path;

use sealroom_fake_amd::{Blueprint, Factory, Model, Product};
use sealroom_identity::{Credentials, TrustBundle};
use sealroom_image::{Image, ImageError, Launch, Platform};
use sealroom_proto::v1;
use sealroom_proto::v1::verifier_client::VerifierClient;
use sealroom_snp_model::Quirks;
use sealroom_snp_model::tap::{self, Source};
use sealroom_util::Measurement;

use crate::{Caller, Stack, Wrappers, built, eventually, repository, skip};

/// Replaces the simulator. The model's firmware signs the reports, so this script only passes HOST_DATA on.
const SIMULATOR: &str = r#"while [ "$1" != --host-data ]; do shift; done
echo "$2"
exec sleep infinity"#;

/// What hostd gives the VMM on its `snp` backend, less the cgroup, whose memory limit has no room for the emulator.
const VMM: &str = r#"set -eu
while [ $# != 0 ]; do
    case $1 in -smp) vcpus=$2 ;; -m) mib=${2%M} ;; esac
    shift
done
read -r -u 4 host_data
"$PROGRAMS/snp-model-image" "$(dirname "$(readlink root.link)")" image
mkdir jail
[ ! -e "$DIR/tamper.sh" ] || . "$DIR/tamper.sh"
export SNP_MODEL_CHIP=$DIR/state/hostd/simulator.key SNP_MODEL_QUIRKS=$(cat "$DIR/quirks.json") SNP_MODEL_TAP=/dev/fd/5
exec 4<&- 5> >(exec 3<&- >/dev/null 2>&1; cat >"$DIR/taps/$$.open"; mv "$DIR/taps/$$.open" "$DIR/taps/$$")
# The loader cannot take a space in a path.
ln -s "$EMULATOR" "$PRELOAD" .
LD_PRELOAD="./${PRELOAD##*/} ./${EMULATOR##*/}" exec "$PROGRAMS/sealroom-vmm" --platform snp --image image --root jail \
    --vcpus "$vcpus" --memory "$mib" --host-data "$host_data" --first-uid 1879048192 $(test ! -e scratch.img || echo --scratch scratch.img)"#;

/// An image's SEV-SNP launch, with the one kernel argument changed that admits a simulated trust domain.
pub fn for_the_model(launch: Launch) -> Result<Launch, ImageError> {
    let line = launch.command_line().replace("platform=snp ", "platform=snp-ovmf ");
    launch.with_command_line(&line)
}

/// The digest that the model's firmware should measure.
pub fn modelled_digest(image: &Image, vcpus: u32) -> Measurement {
    for_the_model(image.launch(Platform::Snp, vcpus).unwrap()).unwrap().measurement()
}

/// A running stack on the model.
pub struct SnpStack(Stack);

impl SnpStack {
    /// `None` unless this is root, which the VMM's jail needs.
    pub fn up(product: Product) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("the VMM's jail needs root");
            return None;
        }
        let stack = Self(Stack::empty());
        let blueprint = Blueprint::new(Model { product, ..Model::default() });
        let chip = Factory::generate().unwrap().build(&blueprint).unwrap();
        for folder in ["state/hostd", "taps"] {
            fs::create_dir_all(stack.path(folder)).unwrap();
        }
        fs::write(stack.path("state/hostd/simulator.key"), chip.to_bytes()).unwrap();
        stack.set_quirks(&Quirks::default());
        // Each must exist: the loader would skip a missing library, and the VMM open the real devices.
        let vmm = format!(
            "PROGRAMS='{}' PRELOAD='{}' EMULATOR='{}'\n{VMM}",
            built("").display(),
            built("libsealroom_snp_preload.so").display(),
            repository("target/peers/snp-emulator/libsnp_emulator.so").display(),
        );
        stack.bring_up(&Wrappers { qemu: Some(&vmm), simulator: Some(SIMULATOR) }, &[]);
        Some(stack)
    }

    /// Sets the model's injected faults for the VMs that start from now on.
    pub fn set_quirks(&self, quirks: &Quirks) {
        fs::write(self.path("quirks.json"), serde_json::to_string(quirks).unwrap()).unwrap();
    }

    /// Has the host run `script` before each launch from now on. The image is in the folder `image`.
    pub fn tamper(&self, script: &str) {
        fs::write(self.path("tamper.sh"), script).unwrap();
    }

    /// Runs `workload create`, and has the workload accept the model's variants of `image` alone.
    pub fn create_workload(&self, name: &str, image: &Path, flags: &[&str]) {
        let create = ["workload", "create", name, "--image", image.to_str().unwrap()];
        self.run(&[&create, flags].concat()).ok();
        let image = Image::open(image).unwrap();
        let counts = image.vcpu_counts(Platform::Snp).into_iter();
        self.pin(name, &image, counts.map(|vcpus| modelled_digest(&image, vcpus)));
    }

    /// Has a workload accept these digests and no others.
    pub fn pin(&self, name: &str, image: &Image, digests: impl IntoIterator<Item = Measurement>) {
        let choice = v1::ImageChoice {
            image_id: image.id().to_string(),
            measurements: digests.into_iter().map(|it| it.to_string()).collect(),
            ..Default::default()
        };
        let request = v1::UpdateWorkloadRequest {
            name: name.into(),
            image: Some(choice),
            ..Default::default()
        };
        let owner = Caller {
            credentials: Credentials::load(&self.state().join("owner.pem")).unwrap(),
            anchor: TrustBundle::load(&self.state().join("trust.pem")).unwrap().anchor().clone(),
        };
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let link = owner.connect(&self.verifier_address("clients")).await.unwrap();
            VerifierClient::new(link).update_workload(request).await.unwrap();
        });
    }

    /// Every byte that the guests exposed to the host. Waits until each guest has ended.
    pub fn tapped(&self) -> BTreeMap<Source, Vec<u8>> {
        let files = eventually("every tap is closed", || {
            let files = fs::read_dir(self.path("taps")).unwrap().map(|it| it.unwrap().path());
            Some(Vec::from_iter(files)).filter(|all| all.iter().all(|it| it.extension().is_none()))
        });
        let mut seen = BTreeMap::<_, Vec<_>>::new();
        for (source, bytes) in files.iter().flat_map(|file| tap::read(&fs::read(file).unwrap())) {
            seen.entry(source).or_default().extend(bytes);
        }
        seen
    }

    /// How many pages a guest of the workload validates from its launch until a first command has run.
    /// No other guest may have run on this stack.
    pub fn pages_validated(&self, workload: &str, memory: &str) -> usize {
        self.run(&["run", "--workload", workload, "--memory", memory, "--", "true"]).ok();
        self.tapped()[&Source::Validations].len() / size_of::<u64>()
    }
}

impl Deref for SnpStack {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.0
    }
}
