//! A disk that fails a write, or changes what it holds.

use std::fs;

use crate::serve::{assert_refused, change_byte, serve};
use crate::support::{put, run};

const OPTIONS: &[&str] = &["--ranges", "1"];

#[test]
#[cfg(target_os = "linux")]
fn a_disk_that_is_full_for_a_moment_loses_no_acknowledged_write() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    use crate::support::{get, try_write};

    run(async {
        let directory = tempfile::tempdir().unwrap();
        let (mut process, node) = serve(directory.path(), OPTIONS).unwrap();
        let (pid, usual) = (Pid::from_child(&process.child), getrlimit(Resource::Fsize));
        let full = Rlimit {
            current: Some(1 << 20),
            ..usual
        };
        prlimit(Some(pid), Resource::Fsize, full).unwrap();
        // Larger than the journal's buffer, so that the write fails rather than the sync.
        let value = bytes::Bytes::from(vec![b'v'; 100_000]);
        let mut acknowledged = 0;
        while try_write(node, &[acknowledged], Some(value.clone()))
            .await
            .is_ok()
        {
            acknowledged += 1;
            assert!(acknowledged < 12, "more was acknowledged than fits");
        }
        process.wait_for_log("turnwheel-node: cannot");
        assert_eq!(process.child.wait().unwrap().code(), Some(1));

        let (_process, node) = serve(directory.path(), OPTIONS).unwrap();
        assert!(acknowledged > 0);
        for key in 0..acknowledged {
            assert!(get(node, [key]).await.unwrap() == value);
        }
    });
}

#[test]
fn a_damaged_store_is_refused_with_the_cause_and_the_remedy() {
    run(async {
        let directory = tempfile::tempdir().unwrap();
        let (directory, store) = (directory.path(), directory.path().join("store"));
        let (process, node) = serve(directory, OPTIONS).unwrap();
        for key in 0..10 {
            put(node, [key], "value").await;
        }
        drop(process);

        change_byte(&store.join("SYNCED"), 7);
        assert_refused(directory, &[], "SYNCED file is damaged");
        change_byte(&store.join("SYNCED"), 7);
        // The engine alone takes this for a torn write, and starts with nothing.
        change_byte(&store.join("0.jnl"), 0);
        assert_refused(directory, &[], "store is damaged: its journal");
        assert_refused(directory, &[], "To replace the node");
        fs::remove_dir_all(&store).unwrap();
        assert_refused(directory, &[], "store is missing. To replace the node");
    });
}
