//! The database file: who may open it, and what changed rules do to it.

use std::path::{Path, PathBuf};

use crate::derive::{self, scanner_hash};
use crate::model::{AsOf, Class, Reason, Signature, Snapshot, Time};
use crate::query;
use crate::store::{Reader, RepoId, Store, WriterLock};
use crate::testing::*;

fn database(folder: &tempfile::TempDir) -> PathBuf {
    let path = folder.path().join("triager.db");
    import(&Store::open(&path).unwrap(), Scenario::with_a_flake().text().as_bytes()).unwrap();
    path
}

#[track_caller]
fn assert_refused_untouched(path: &Path, cause: &str) {
    let before = std::fs::read(path).unwrap();
    let fault = format!("{:#}", Store::open(path).err().unwrap());
    assert!(fault.contains("triager.db") && fault.contains(cause), "{fault}");
    assert!(std::fs::read(path).unwrap() == before);
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_untouched() {
    for (change, cause) in
        [("PRAGMA user_version = 99", "a newer triager wrote it"), ("PRAGMA application_id = 1", "another program")]
    {
        let folder = tempfile::tempdir().unwrap();
        let path = database(&folder);
        rusqlite::Connection::open(&path).unwrap().execute_batch(change).unwrap();
        assert_refused_untouched(&path, cause);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = database(&folder);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[3 * 4096..5 * 4096].fill(0x55);
    std::fs::write(&path, bytes).unwrap();
    assert_refused_untouched(&path, "damaged");
    std::fs::write(&path, "not a database, only some words").unwrap();
    assert_refused_untouched(&path, "not a database");
}

#[test]
fn one_writer_at_a_time_while_others_read_and_back_up() {
    let folder = tempfile::tempdir().unwrap();
    let path = database(&folder);
    let (lock, writer) = (WriterLock::take(&path).unwrap(), Store::open(&path).unwrap());
    assert!(WriterLock::take(&path).is_err());
    let copy = folder.path().join("copy.db");
    writer.atomically(|| Store::open_read_only(&path)?.back_up(&copy)).unwrap();
    let copy = Store::open(&copy).unwrap();
    assert_eq!(copy.learning().failed_jobs(copy.repos().all().unwrap()[0].0).unwrap().len(), 4);
    drop(lock);
    assert!(WriterLock::take(&path).is_ok());
}

#[test]
fn changed_rules_read_stored_logs_again_and_never_compare_with_old_signatures() {
    let mut scenario = Scenario::new();
    scenario.main(&[Some("Error: the seat was turned down")]);
    scenario.now += 48 * HOUR;
    scenario.fail("Error: the seat was turned down");
    let (store, imported) = scenario.load();
    let reason = |scenario: &Scenario| {
        derive::update(&store, &scenario.settings.scanner).unwrap();
        judge_pull(&store, &imported, &scenario.settings, 7).verdict.jobs[0].reason.unwrap()
    };
    let taught =
        scenario.clone().configured("[[rules.add]]\nid = 'my.seat'\nkind = 'infra'\npattern = 'seat was turned down'");
    assert_eq!(
        [reason(&scenario), reason(&taught), reason(&scenario)],
        [Reason::FailsOnBase, Reason::InfraRule, Reason::FailsOnBase]
    );

    store
        .retention()
        .forget_before(
            imported.repo,
            super::Horizons { logs: Time(START + 24 * HOUR), history: Time(0), keep_imported: false },
            imported.latest,
        )
        .unwrap();
    assert_eq!(reason(&scenario), Reason::FailsOnBase);
    assert_eq!(reason(&scenario.clone().configured("rules.disable = ['infra.dns']")), Reason::SeenElsewhere);
}

/// Both files of the first release hold one pull request with a proven flake.
pub fn assert_holds_the_first_release(store: &Store, repo: RepoId, at: Time) {
    derive::update(store, &DEFAULTS.scanner).unwrap();
    let mut reader = Reader::new(store, repo, &DEFAULTS.config.verdicts, scanner_hash(&DEFAULTS.scanner)).unwrap();
    let verdict = query::pull(&mut reader, 7, at).unwrap().unwrap().verdict;
    assert_eq!(verdict.jobs.iter().map(|job| job.class.unwrap()).collect::<Vec<_>>(), [Class::Flaky]);
    assert_eq!((store.learning().failed_jobs(repo).unwrap().len(), store.logs().all(repo).unwrap().len()), (5, 5));
}

/// One for each released format. All hold the same records.
pub const RELEASES: [&[u8]; 4] = [
    include_bytes!("../../tests/releases/database-1.db.gz"),
    include_bytes!("../../tests/releases/database-2.db.gz"),
    include_bytes!("../../tests/releases/database-3.db.gz"),
    include_bytes!("../../tests/releases/database-4.db.gz"),
];

fn open_release(folder: &tempfile::TempDir, gzip: &[u8]) -> Store {
    Store::open(&unpack_release(folder, gzip)).unwrap()
}

pub fn unpack_release(folder: &tempfile::TempDir, gzip: &[u8]) -> std::path::PathBuf {
    let path = folder.path().join("triager.db");
    let mut packed = flate2::read::GzDecoder::new(gzip);
    std::io::copy(&mut packed, &mut std::fs::File::create(&path).unwrap()).unwrap();
    path
}

#[test]
fn the_database_of_each_release_opens() {
    for release in RELEASES {
        let folder = tempfile::tempdir().unwrap();
        let store = open_release(&folder, release);
        let repo = store.repos().all().unwrap()[0].0;
        let watch = store.watches().get(repo, 7).unwrap().unwrap();
        assert!(watch.comment.is_some() && store.watches().published(repo, 7).unwrap().len() == 1);
        assert_holds_the_first_release(&store, repo, watch.checked_at.unwrap());
    }
}

#[test]
fn a_scan_of_a_log_that_was_replaced_meanwhile_is_not_saved() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_release(&folder, RELEASES[1]);
    let repo = store.repos().all().unwrap()[0].0;
    let job = store.logs().all(repo).unwrap()[0].failed_job;
    let save_log = |test: &str| {
        let log = format!("=== short test summary info ===\nFAILED tests/test_a.py::{test} - assert 3 == 4\n");
        store.logs().save(job, &super::PackedLog::pack(log.as_bytes()).unwrap()).unwrap();
    };
    save_log("test_old");
    let slow = derive::Unscanned::load(&store, vec![job]).unwrap().unwrap().scan(&DEFAULTS.scanner);
    save_log("test_new");
    derive::update(&store, &DEFAULTS.scanner).unwrap();
    slow.save(&store).unwrap();
    let failures = store.scans().get(job).unwrap().unwrap().0.scan.failures;
    assert_eq!(failures[0].test.as_deref(), Some("tests/test_a.py::test_new"));
}

#[test]
fn an_open_reader_sees_a_snapshot_that_was_replaced_or_forgotten() {
    let folder = tempfile::tempdir().unwrap();
    let path = database(&folder);
    let (writer, reader) = (Store::open(&path).unwrap(), Store::open_read_only(&path).unwrap());
    let (repo, scanner) = (writer.repos().all().unwrap()[0].0, Signature(1));
    let muted = || reader.learning().snapshot(repo, scanner, AsOf::Latest).unwrap().map(|it| it.muted.clone());
    for signature in [Signature(2), Signature(3)] {
        let snapshot = Snapshot { muted: vec![(Reason::ProvenFlaky, signature)], ..Snapshot::default() };
        writer.learning().save_snapshot(repo, scanner, &snapshot).unwrap();
        assert_eq!(muted(), Some(snapshot.muted));
    }
    writer.learning().forget(repo).unwrap();
    assert_eq!(muted(), None);
}

#[cfg(unix)]
#[test]
fn a_database_is_private_and_is_copied_as_it_was_before_a_migration() {
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let format = |path: &Path| {
        let db = rusqlite::Connection::open(path).unwrap();
        db.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let (path, _open) = (folder.path().join("new.db"), Store::open(&folder.path().join("new.db")).unwrap());
    assert_eq!((mode(&path), mode(&folder.path().join("new.db-wal"))), (0o600, 0o600));

    let (old, by_hand) = (unpack_release(&folder, RELEASES[1]), folder.path().join("copy.db"));
    Store::back_up_file(&old, &by_hand).unwrap();
    drop(Store::open(&old).unwrap());
    let kept = folder.path().join("triager.db.format-2.backup");
    assert_eq!((format(&by_hand), format(&kept), format(&old)), (2, 2, 4));
    assert_eq!((mode(&kept), mode(&old) & 0o007), (0o600, 0));
}

#[test]
fn a_migration_masks_stored_logs_again() {
    use std::io::{Read, Write};
    let folder = tempfile::tempdir().unwrap();
    let path = unpack_release(&folder, RELEASES[1]);
    let mut unmasked = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    unmasked.write_all(b"sshpass -p zq7zq7 ssh db\n").unwrap();
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute("UPDATE logs SET gzip = ?", [unmasked.finish().unwrap()])
        .unwrap();
    let (store, mut text) = (Store::open(&path).unwrap(), String::new());
    let job = store.logs().all(store.repos().all().unwrap()[0].0).unwrap()[0].failed_job;
    store.logs().get(job).unwrap().unwrap().unpack().read_to_string(&mut text).unwrap();
    assert_eq!(text, "sshpass -p *** ssh db\n");
}

#[test]
fn a_long_query_holds_up_no_write_and_sees_none_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let thread = super::StoreThread::start(Store::open(&database(&folder)).unwrap()).unwrap();
    let ((began, has_begun), (wrote, has_written)) = (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
    let read = thread.read(derive::update_follow_ups, move |store| {
        began.send(()).unwrap();
        has_written.recv()?;
        store.state().get::<u8>(store.repos().all()?[0].0, "new")
    });
    let write = async {
        has_begun.await.unwrap();
        thread.run(|store| store.state().set(store.repos().all()?[0].0, "new", &1)).await.unwrap();
        wrote.send(()).unwrap();
    };
    let (seen, ()) = tokio::runtime::Runtime::new().unwrap().block_on(async { tokio::join!(read, write) });
    assert_eq!(seen.unwrap(), None);
}
