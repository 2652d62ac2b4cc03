//! Serves a client's launch request with a warm VM (one that was booted ahead of time) or a new one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sealroom_proto::v1::LaunchResponse;
use tonic::Status;

use super::launch::Launch;
use super::registry::Vms;
use super::vm::{Assignment, Owner, Vm};
use crate::sync::lock;

/// A launch that fails within this time is retried. Clients wait 30 s longer than one guest may
/// take to enrol (to attest to the verifier for the first time).
const SECOND_TRY_WITHIN: Duration = Duration::from_secs(20);

enum Candidate {
    /// The VM of an earlier call with the same request ID.
    Repeat(Arc<Vm>),
    Warm(Arc<Vm>),
    Cold(Arc<Vm>),
    /// There is room once this warm guest, or this VM that is stopping, has gone.
    AfterEvicting(Arc<Vm>),
}

impl Vms {
    /// Returns when the guest has enrolled or stopped. Without a request ID, dropping the future
    /// stops the VM.
    pub(crate) async fn launch(
        self: &Arc<Self>,
        launch: Launch,
        owner: Owner,
    ) -> Result<LaunchResponse, Status> {
        let began = Instant::now();
        let mut is_first_try = true;
        loop {
            let candidate = self.find(&launch, &owner, is_first_try)?;
            lock(&self.table).give_way_to_clients();
            let (outcome, vm) = match candidate {
                Candidate::AfterEvicting(vm) => {
                    vm.stop().await;
                    continue;
                }
                Candidate::Cold(vm) => return self.deliver(vm, launch, owner).await,
                Candidate::Repeat(vm) => (Ok(vm.launched().await), vm),
                Candidate::Warm(vm) => {
                    let outcome =
                        self.deliver(Arc::clone(&vm), launch.clone(), owner.clone()).await;
                    (outcome.map(|response| LaunchResponse { warm: true, ..response }), vm)
                }
            };
            // The VM may have been dying when it was found. A lasting fault will recur in a new VM.
            let has_failed = !outcome.as_ref().is_ok_and(|response| response.stopped.is_none());
            if !(has_failed && is_first_try && began.elapsed() < SECOND_TRY_WITHIN) {
                return outcome;
            }
            vm.stop().await;
            is_first_try = false;
        }
    }

    async fn deliver(
        self: &Arc<Self>,
        vm: Arc<Vm>,
        launch: Launch,
        owner: Owner,
    ) -> Result<LaunchResponse, Status> {
        let stop_if_abandoned = owner.request_id.is_empty().then(|| vm.stop.clone().drop_guard());
        // In a task, since a call with a request ID may be dropped and its VM must stay.
        let vms = Arc::clone(self);
        let launched = tokio::spawn(async move {
            let response = vm.launched().await;
            if response.stopped.is_none() {
                vm.hand_over(owner).inspect_err(|_| vm.stop.cancel())?;
                lock(&vms.table).pools.note_use(launch);
            }
            std::io::Result::Ok(response)
        });
        let response = launched.await.map_err(std::io::Error::from)??;
        stop_if_abandoned.map(|guard| guard.disarm());
        Ok(response)
    }

    fn find(
        self: &Arc<Self>,
        launch: &Launch,
        owner: &Owner,
        may_be_warm: bool,
    ) -> Result<Candidate, Status> {
        let mut table = lock(&self.table);
        let is_repeat = |vm: &&Arc<Vm>| {
            Arc::ptr_eq(&vm.tenant, &launch.tenant)
                && !vm.stop.is_cancelled()
                && vm.owner().as_ref() == Some(owner)
        };
        if !owner.request_id.is_empty()
            && let Some(vm) = table.vms.iter().find(is_repeat)
        {
            return Ok(Candidate::Repeat(Arc::clone(vm)));
        }
        if self.is_draining()? {
            return Err(Status::unavailable("this host is draining, and takes no new sandbox"));
        }
        if may_be_warm && let Some(vm) = table.take_warm(launch, owner) {
            return Ok(Candidate::Warm(vm));
        }
        // Warm guests are evicted and stopping ones are waited for, so only clients' running VMs can cause a refusal.
        let is_kept = |vm: &&Arc<Vm>| vm.owner().is_some() && !vm.stop.is_cancelled();
        self.admit(table.vms.iter().filter(is_kept), launch)?;
        if let Err(full) = self.admit(table.vms.iter(), launch) {
            if let Some(vm) = table.vms.iter().find(|vm| vm.stop.is_cancelled()).cloned() {
                table.pools.pause();
                return Ok(Candidate::AfterEvicting(vm));
            }
            let spare = table
                .vms
                .iter()
                .filter(|vm| vm.owner().is_none())
                .min_by_key(|vm| !Arc::ptr_eq(&vm.tenant, &launch.tenant));
            let spare = Arc::clone(spare.ok_or(full)?);
            spare.retire();
            table.pools.pause();
            return Ok(Candidate::AfterEvicting(spare));
        }
        self.start(&mut table, launch, Assignment::Client(owner.clone())).map(Candidate::Cold)
    }
}
