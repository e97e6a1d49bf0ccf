//! What is added to a processor while it retires must not stay behind for the slot's next occupant.

use crate::harness::*;
use crate::scheduler::{GroupOptions, Handle, ProcessorId, ProcessorOptions};

fn assert_nothing_is_left(handle: &Handle, id: ProcessorId) {
    let shared = handle.shared();
    assert!(shared.attachments.get(id).is_none());
    assert_eq!(shared.ready.groups.of(id.index).index(), 0);
}

/// The attachment's page is new, so no lock orders the two.
#[test]
fn a_change_of_group_races_with_the_end_of_a_reservation() {
    for then_stops in [false, true] {
        explore(3, &[false, true], move || {
            let (handle, [_worker]) = scheduler();
            let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
            let id = reservation.id();
            let group = handle.create_group(GroupOptions::new()).unwrap();
            let dropper = spawn(move || drop(reservation));
            let was_accepted = handle.set_group(id, &group).is_ok();
            if then_stops {
                _ = handle.stop(id);
            }
            dropper.join().unwrap();
            assert_nothing_is_left(&handle, id);
            was_accepted
        });
    }
}

/// The processor has an attachment already, so the change does not write to its state first.
#[test]
fn changes_race_with_a_retirement_and_a_new_occupant() {
    explore(2, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let named = |name| ProcessorOptions::new().name(name);
        let old = handle.register_with(named("old"), recorder().0).unwrap();
        let group = handle.create_group(GroupOptions::new()).unwrap();
        let other = handle.clone();
        let changer = spawn(move || other.set_group(old, &group).is_ok());
        handle.stop(old).unwrap();
        drain(&handle, &mut worker);
        let new = handle.reserve(named("new")).unwrap();
        let was_accepted = changer.join().unwrap();
        loom::skip_branch();

        assert_eq!(new.id().index, old.index, "the slot was not reused");
        assert_nothing_is_left(&handle, old);
        let name = handle.shared().attachments.name(new.id());
        assert_eq!(name.as_deref(), Some("new"));
        was_accepted
    });
}
