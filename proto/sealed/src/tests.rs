//! Sealing (encrypting) folders and restoring them. A stored version is a head, its root object, and packs, which
//! hold its content in pieces.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Cursor};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use sealroom_identity::ObjectId;
use sealroom_util::Sha256Digest;
use tempfile::{TempDir, tempdir};

use crate::{Entry, Item, Key, Kind, Known, Owner, Reader, Sink, Source, Writer, Written, tree};

#[derive(Default, Clone)]
struct MemoryStorage {
    objects: BTreeMap<ObjectId, Vec<u8>>,
    latest: Option<ObjectId>,
}

impl Sink for MemoryStorage {
    fn begin(&mut self, object: ObjectId) -> io::Result<()> {
        self.latest = Some(object);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.objects.entry(self.latest.unwrap()).or_default().extend(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Source for &MemoryStorage {
    type Object = Cursor<Vec<u8>>;

    fn open(&mut self, object: ObjectId, offset: u32) -> io::Result<Self::Object> {
        // The host sees the offset, so in no test may it depend on the content.
        assert!(offset.is_multiple_of(512 << 10), "{offset}");
        let bytes = self.objects.get(&object).ok_or(io::ErrorKind::NotFound)?;
        Ok(Cursor::new(bytes.get(offset as usize..).unwrap_or_default().to_vec()))
    }
}

fn key() -> Key {
    Key::new(&[7; 32]).unwrap()
}

fn owner_of(folder: &Path) -> Owner {
    let metadata = folder.metadata().unwrap();
    Owner { uid: metadata.uid(), gid: metadata.gid() }
}

impl MemoryStorage {
    /// Keeps only this version.
    fn write(&mut self, known: &Known, fill: impl FnOnce(&mut Writer<'_, Self>)) -> Written {
        let key = key();
        let mut writer = Writer::new(self, &key, 1, known);
        fill(&mut writer);
        let written = writer.finish().unwrap();
        self.objects.retain(|id, _| written.packs.contains(id));
        self.objects.insert(ObjectId::RESULTS, written.head.clone());
        written
    }

    fn seal(&mut self, folder: &Path, known: &Known) -> Written {
        self.write(known, |writer| tree::seal(folder, owner_of(folder), writer).unwrap())
    }

    fn restore(&self, hash: Option<Sha256Digest>) -> io::Result<(TempDir, Known)> {
        let folder = tempdir()?;
        let mut reader = Reader::open(self, key(), ObjectId::RESULTS, hash)?;
        tree::restore(folder.path(), &mut reader).map(|_| (folder, reader.into_known()))
    }
}

fn sh(folder: &Path, script: &str) -> Vec<u8> {
    let output = Command::new("sh").current_dir(folder).args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn every_byte_mode_time_and_link_comes_back() {
    let folder = tempdir().unwrap();
    let mut storage = MemoryStorage::default();
    let made = r#"mkdir -p a/b empty; head -c 9000000 /dev/urandom >a/b/large; : >none; echo x >"$(printf '\377 \n.')"
        ln a/b/large twin; ln -s /etc/passwd away; ln -P away away2; mkfifo pipe; chmod 4750 none; chmod 1700 empty
        echo y | dd of=sparse bs=1 seek=20000000; truncate -s 30000000 sparse; touch -d @1.5 a"#;
    sh(folder.path(), made);
    assert!(storage.seal(folder.path(), &Known::default()).uploaded_bytes < 9_100_000);
    let listing =
        "find . -printf '%p %y %m %n %T@ %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    assert_eq!(sh(storage.restore(None).unwrap().0.path(), listing), sh(folder.path(), listing));
}

#[test]
fn a_version_uploads_what_changed_and_old_packs_make_way() {
    let mut folder = tempdir().unwrap();
    let mut storage = MemoryStorage::default();
    let mut known = Known::default();
    let rewrite = |folder: &Path, numbers: std::ops::Range<u16>, round: u16| {
        for number in numbers {
            fs::write(
                folder.join(number.to_string()),
                [number, round].map(u16::to_le_bytes).concat().repeat(1024),
            )
            .unwrap();
        }
    };
    let mut round = |numbers, round| {
        rewrite(folder.path(), numbers, round);
        let written = storage.seal(folder.path(), &known);
        let before = sh(folder.path(), "cksum *");
        (folder, known) = storage.restore(None).unwrap();
        assert_eq!(sh(folder.path(), "cksum *"), before);
        let stored: usize = storage.objects.values().map(Vec::len).sum();
        [written.uploaded_bytes, stored as u64].map(|bytes| bytes * 100 / written.content_bytes)
    };
    assert_eq!(round(0..1000, 0), [101, 101]);
    assert_eq!(round(500..510, 1), [1, 103]);
    round(0..900, 2);
    assert!(round(0..0, 3)[1] < 105);
}

#[test]
fn another_version_a_lost_pack_and_a_piece_as_head_are_refused() {
    let folder = tempdir().unwrap();
    let mut storage = MemoryStorage::default();
    let [older, newer] = [(); 2].map(|()| storage.seal(folder.path(), &Known::default()));
    let refusal =
        |storage: &MemoryStorage, hash| storage.restore(hash).map(drop).unwrap_err().to_string();
    storage.restore(Some(Sha256Digest::of(&newer.head))).unwrap();
    assert!(refusal(&storage, Some(Sha256Digest::of(&older.head))).contains("rollback"));

    let (id, pack) = storage.objects.pop_last().unwrap();
    assert!(refusal(&storage, None).contains("has lost"));
    storage.objects.insert(ObjectId::RESULTS, [&newer.head[..16], id.as_bytes(), &pack].concat());
    assert!(refusal(&storage, None).contains("was changed"));
}

#[test]
fn no_entry_reaches_outside_even_with_the_key() {
    let outside = tempdir().unwrap();
    fs::write(outside.path().join("private"), "").unwrap();
    let away = outside.path().to_str().unwrap();
    let entry = |kind: Kind, name: &str, target: &str| Entry {
        kind: kind.into(),
        name: name.into(),
        target: target.into(),
        mode: 0o700,
        ..Entry::default()
    };
    for hostile in [
        entry(Kind::File, "link/new", ""),
        entry(Kind::Pipe, "link/new", ""),
        entry(Kind::Folder, "link", ""),
        entry(Kind::HardLink, "new", "./link/private"),
        entry(Kind::HardLink, "new", &format!("{away}/private")),
        entry(Kind::End, "", ""),
    ] {
        let mut storage = MemoryStorage::default();
        let entries = [entry(Kind::Symlink, "link", away), hostile, entry(Kind::End, "", "")];
        storage.write(&Known::default(), |writer| {
            entries.into_iter().for_each(|it| writer.entry(it).unwrap())
        });
        assert!(storage.restore(None).is_err());
        assert_eq!(sh(outside.path(), "stat -c '%n %h' *"), b"private 1\n");
    }
}

#[test]
fn folders_may_nest_as_deep_as_can_be_restored() {
    let folder = tempdir().unwrap();
    let mut storage = MemoryStorage::default();
    let key = key();
    let known = Known::default();
    fs::create_dir_all(folder.path().join("d/".repeat(256))).unwrap();
    storage.seal(folder.path(), &known);
    storage.restore(None).unwrap();
    fs::create_dir(folder.path().join("d/".repeat(257))).unwrap();
    let error = tree::seal(
        folder.path(),
        owner_of(folder.path()),
        &mut Writer::new(&mut storage, &key, 1, &known),
    )
    .unwrap_err();
    assert!(error.to_string().contains("256 deep"));
}

proptest! {
    #[test]
    fn any_changed_or_cut_byte_is_an_error(object in 0..2_usize, at: prop::sample::Index, change: u8) {
        let folder = tempdir().unwrap();
        let mut storage = MemoryStorage::default();
        fs::write(folder.path().join("file"), "content").unwrap();
        storage.seal(folder.path(), &Known::default());
        let bytes = storage.objects.values_mut().nth(object).unwrap();
        let at = at.index(bytes.len());
        if change < 64 { bytes.truncate(at) } else { bytes[at] ^= change }
        prop_assert_eq!(storage.restore(None).map(drop).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

#[test]
fn a_version_that_was_just_written_is_shared_by_the_next() {
    let folder = tempdir().unwrap();
    let mut storage = MemoryStorage::default();
    let key = key();
    let none = Known::default();
    sh(folder.path(), "head -c 5000000 /dev/urandom >large");
    let mut writer = Writer::new(&mut storage, &key, 1, &none).remembering();
    tree::seal(folder.path(), owner_of(folder.path()), &mut writer).unwrap();
    let known = writer.finish().unwrap().known;
    assert!(storage.seal(folder.path(), &known).uploaded_bytes < 10_000);
    assert_eq!(
        sh(storage.restore(None).unwrap().0.path(), "cksum *"),
        sh(folder.path(), "cksum *")
    );
}

proptest::proptest! {
    #[test]
    fn no_copy_changes_anything_outside_its_folder(
        entries in proptest::collection::vec((0..8, r"a|b|\.\.|a/x|", r"\.\./outside|\.\./outside/x|\./a|\./a/x"), 0..6),
    ) {
        use sealroom_proto::v1::{FolderEntry, FolderPart, FolderParts, folder_part::Part};

        let top = tempdir().unwrap();
        let look = || sh(top.path(), "find outside -printf '%p %m %n %s %T@\n'");
        sh(top.path(), "mkdir target outside; echo kept >outside/x");
        let before = look();
        let part = |(kind, name, target): (i32, String, String)| {
            let entry = FolderEntry { kind, name: name.into(), target: target.into(), mode: 0o777, ..Default::default() };
            FolderPart { part: Some(Part::Entry(entry)) }
        };
        let mut message = Some(FolderParts { path: String::new(), parts: entries.into_iter().map(part).collect() });
        drop(tree::receive(&top.path().join("target"), tree::Fidelity::Copy, || Ok(message.take())));
        proptest::prop_assert_eq!(look(), before);
    }
}

#[test]
fn a_plain_copy_takes_no_link_and_no_mode_or_time() {
    let [from, to] = [(); 2].map(|()| tempdir().unwrap());
    let copy = || {
        let mut messages = std::collections::VecDeque::new();
        tree::send(from.path(), |parts| {
            messages.push_back(parts);
            Ok(())
        })?;
        tree::receive(to.path(), tree::Fidelity::Plain, || Ok(messages.pop_front()))
    };
    sh(from.path(), "touch -d 2001-01-01 file; chmod 606 file");
    copy().unwrap();
    assert_eq!(sh(to.path(), "find file -newermt 2020-01-01 -printf %m"), b"644");
    sh(from.path(), "ln -s /run/secrets/key link");
    assert!(copy().unwrap_err().to_string().contains("takes no link"));
}

#[test]
fn a_layer_opens_only_over_its_image_and_outlasts_versions_of_another() {
    let [first, second] = [b"first", b"other"].map(|name| Sha256Digest::of(name));
    let mut storage = MemoryStorage::default();
    let mut known = Known::default();
    let mut round = |image, script: &str, kept: &[Sha256Digest]| {
        let [files, layer] = [(); 2].map(|()| tempdir().unwrap());
        let earlier = storage.clone();
        let open = || Reader::open(&earlier, key(), ObjectId::RESULTS, None);
        let mut names = Vec::new();
        if let Ok(mut reader) = open() {
            let next = tree::restore(files.path(), &mut reader).unwrap();
            names = tree::layers::restore(next, image, layer.path(), &mut reader).unwrap();
            known = reader.into_known();
        }
        let printed = sh(layer.path(), script);
        let written = storage.write(&known, |writer| {
            let owner = owner_of(files.path());
            tree::seal(files.path(), owner, writer).unwrap();
            tree::layers::seal(image, layer.path(), owner, writer).unwrap();
            if let Ok(mut reader) = open() {
                tree::layers::keep(kept, &mut reader, writer).unwrap();
            }
        });
        (names, String::from_utf8(printed).unwrap(), written.uploaded_bytes)
    };
    let (_, sum, _) = round(first, "head -c 5000000 /dev/urandom >large; cksum *", &[]);
    let (names, listed, uploaded) = round(second, "ls; echo text >small", &[first]);
    assert!((names, &*listed) == (vec![first], "") && uploaded < 10_000);
    let (names, printed, _) = round(first, "cksum *", &[second]);
    assert_eq!((names, printed), (vec![second, first], sum));
    assert_eq!(round(second, "cat small; rm small", &[]).1, "text\n");
    assert_eq!(round(first, "ls", &[]).0, []);
}

#[test]
fn an_exact_copy_keeps_modes_and_links_and_reports_either_sides_error() {
    let [from, to] = [(); 2].map(|()| tempdir().unwrap());
    sh(from.path(), "mkdir a; seq 200000 >a/file; chmod 4710 a/file; ln a/file twin; ln -s a link");
    let copy = |from: &Path| tree::copy(from, owner_of(to.path()), to.path());
    copy(from.path()).unwrap();
    let listing = "find . -printf '%p %y %m %n %T@ %l\\n' | sort; cksum twin";
    assert_eq!(sh(to.path(), listing), sh(from.path(), listing));
    assert_eq!(copy(from.path()).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(copy(&from.path().join("absent")).unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[test]
fn an_attribute_that_is_never_sealed_is_not_restored() {
    let mut storage = MemoryStorage::default();
    storage.write(&Known::default(), |writer| {
        let attributes = [("user.note".to_owned(), vec![1])].into();
        let end = Entry { kind: Kind::End.into(), mode: 0o700, attributes, ..Entry::default() };
        writer.entry(end).unwrap();
    });
    assert_eq!(storage.restore(None).map(drop).unwrap_err().kind(), io::ErrorKind::Unsupported);
}

#[test]
fn the_sample_of_format_2_reads_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/v2-sealed");
    let objects = folder.read_dir().unwrap().map(|entry| entry.unwrap()).map(|entry| {
        (entry.file_name().to_str().unwrap().parse().unwrap(), fs::read(entry.path()).unwrap())
    });
    let storage = MemoryStorage { objects: objects.collect(), latest: None };
    let mut reader = Reader::open(&storage, key(), ObjectId::RESULTS, None).unwrap();
    let mut found = Vec::new();
    while let Some(item) = reader.next_item().unwrap() {
        found.push(match item {
            Item::Content(_, piece) => reader.read(piece).unwrap().escape_ascii().to_string(),
            Item::Entry(it) => {
                let (name, owner) = (it.name.escape_ascii(), it.owner.map(|it| (it.uid, it.gid)));
                let attributes = Vec::from_iter(it.attributes.keys());
                format!("{:?} {:.8} {owner:?} {attributes:?}", it.kind(), name.to_string())
            }
        });
    }
    let expected = [
        "File file Some((7, 8)) []",
        "kept",
        "End  None []",
        "Layer 6105d6cc None []",
        "Whiteout gone None []",
        "Folder replaced None []",
        "End  None [\"trusted.overlay.opaque\"]",
        "End  None []",
    ];
    assert_eq!(found, expected);
}
