//! Logs as a dishonest owner writes and signs them.

use sealroom_audit::merkle::{self, Hash};
use sealroom_audit::{Checkpoint, Error, export};
use serde_json::{Value, json};

use super::scene::Scene;

pub(super) fn lines(export: &str) -> Vec<Value> {
    export.lines().skip(1).map(|line| line.parse().unwrap()).collect()
}

fn root(leaves: &[Hash]) -> Hash {
    let mut kept = Vec::<Vec<Hash>>::new();
    let node = |kept: &[Vec<Hash>], last, height: u32| {
        Ok::<_, ()>(kept[usize::try_from(last).unwrap()][height as usize])
    };
    for (index, leaf) in (0..).zip(leaves) {
        kept.push(
            merkle::completed_by(index, *leaf, &|last, height| node(&kept, last, height)).unwrap(),
        );
    }
    merkle::root(leaves.len() as u64, &|last, height| node(&kept, last, height)).unwrap()
}

/// What a dishonest owner does: numbers the records anew and signs them.
pub(super) fn forged(scene: &Scene, mut lines: Vec<Value>) -> String {
    let mut leaves = Vec::new();
    for record in lines.iter_mut().filter(|line| line.get("event").is_some()) {
        record["index"] = leaves.len().into();
        leaves.push(merkle::leaf(record.to_string().as_bytes()));
    }
    let note = scene
        .verifier
        .log_key
        .sign(scene.checkpoint().epoch(), leaves.len() as u64, root(&leaves))
        .unwrap();
    let header =
        export::header(&Checkpoint::open(note.as_bytes(), &scene.verifier.anchor).unwrap());
    lines.iter().fold(header, |export, line| format!("{export}\n{line}"))
}

pub(super) fn position(lines: &[Value], event: &str) -> usize {
    lines.iter().position(|line| line["event"] == event).unwrap()
}

/// Asserts that the audit checker failed with `cause`.
#[track_caller]
pub(super) fn caught<T>(result: Result<T, Error>, cause: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(cause), "expected {cause}, found {error}");
}

/// The test verifier's log, being edited. An event's name stands for its last record.
pub(super) struct Forgery<'a> {
    scene: &'a Scene,
    lines: Vec<Value>,
}

impl Scene {
    pub(super) fn forgery(&self) -> Forgery<'_> {
        Forgery { scene: self, lines: lines(&self.export()) }
    }

    pub(super) fn last(&self, event: &str) -> Value {
        self.records().into_iter().rfind(|record| record["event"] == event).unwrap()
    }

    /// A fabricated record, dated now.
    pub(super) fn made_up(&self, event: &str, fields: Value) -> Value {
        with(json!({ "version": 1, "at": self.now, "simulated": true, "event": event }), fields)
    }
}

pub(super) fn with(mut record: Value, fields: Value) -> Value {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

impl Forgery<'_> {
    fn position(&self, event: &str) -> usize {
        self.lines.iter().rposition(|line| line["event"] == event).unwrap()
    }

    pub(super) fn set(mut self, event: &str, pointer: &str, value: impl serde::Serialize) -> Self {
        let at = self.position(event);
        *self.lines[at].pointer_mut(pointer).unwrap() = json!(value);
        self
    }

    pub(super) fn after(mut self, event: &str, record: Value) -> Self {
        self.lines.insert(self.position(event) + 1, record);
        self
    }

    pub(super) fn then(mut self, record: Value) -> Self {
        self.lines.push(record);
        self
    }

    pub(super) fn without(mut self, event: &str) -> Self {
        self.lines.remove(self.position(event));
        self
    }

    #[track_caller]
    pub(super) fn passes(self) {
        self.scene.audit(forged(self.scene, self.lines), &[]).unwrap();
    }

    #[track_caller]
    pub(super) fn assert_caught(self, cause: &str) {
        caught(self.scene.audit(forged(self.scene, self.lines), &[]), cause);
    }
}
